"""A small network that learns the UCI handwritten digits."""
