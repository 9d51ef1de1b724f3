"""Model files, as networks. Each format has a folder, and what the formats share lies beside them."""
