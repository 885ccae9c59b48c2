"""Reading stored runs: the numbers for `read_run`, the commands, the viewer and the report."""
