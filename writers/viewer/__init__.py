"""Runs in a browser: `writers view`, and `writers report`. Every number comes from `analysis`."""
