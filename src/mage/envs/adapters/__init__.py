"""Other libraries' environments, a folder for each library."""
