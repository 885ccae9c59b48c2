"""The `writers` command."""
