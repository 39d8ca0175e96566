"""Credit rules and losses."""
