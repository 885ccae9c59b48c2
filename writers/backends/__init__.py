"""The built-in back ends. They use only what `Backend` offers to anyone."""
