"""Runs in a browser: `writers view`, and `writers report`. Every number comes from `read`."""

HOST = "127.0.0.1"
