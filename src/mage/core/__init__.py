"""Errors, keyed randomness, and the plumbing that every layer uses."""
