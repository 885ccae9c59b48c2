"""The kinds of event that are not scalars. Each snapshots at the put and encodes later, once."""
