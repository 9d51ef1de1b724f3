"""Reading samples and dumps, and writing outputs."""
