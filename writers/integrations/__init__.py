"""Other trainers. Each module imports its library, and only when it is itself imported."""
