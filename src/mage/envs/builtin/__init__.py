"""The shipped environments, a folder each."""
