"""From chunks to the record, and from the record to every back end."""
