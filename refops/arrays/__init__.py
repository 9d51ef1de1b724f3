"""What refops asks of an array library, finding the one that holds some arrays, and threads."""
