"""Reading stored runs, for `read_run` and the commands."""
