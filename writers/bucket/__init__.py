"""Runs at fsspec URLs: a follower that ships a folder's bytes, and a source that reads them."""
