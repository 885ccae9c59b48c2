"""The run record: every raw value and media file. docs/reference/format.md describes the format."""
