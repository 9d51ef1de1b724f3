"""Reading models. Each format has a folder, and the modules here are what they share."""
