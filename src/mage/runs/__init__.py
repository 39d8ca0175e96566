"""A run's life and its folder."""
