"""Jobs that `writers train` runs with no download."""
