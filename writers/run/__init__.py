"""A run: its folder, its ranks, its schedule and its workers, from the start to any kind of end."""
