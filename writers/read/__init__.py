"""Reading stored runs, whoever logged them: sources, curves, tables and diagnosis."""
