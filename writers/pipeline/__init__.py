"""From chunks to back ends: workers, reduction, naming, and catching up after a resume."""
