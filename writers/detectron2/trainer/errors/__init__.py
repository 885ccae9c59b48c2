"""Where a detector goes wrong: on which images, and between which classes."""
