"""Drive many conversations against environments, and keep the opponent pool."""
