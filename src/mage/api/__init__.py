"""The public functions, and `Agent`."""
