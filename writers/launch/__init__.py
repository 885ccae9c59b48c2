"""`writers run`: standing outside a command, to see what no logger within it can."""
