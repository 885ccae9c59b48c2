"""Background delivery, and the back ends that it feeds."""
