"""From a put to a chunk: the storage, its buffer and history, and the kinds of event."""
