"""Plan, run and tabulate many runs."""
