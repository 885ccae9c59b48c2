"""The run record: every raw value and media file. docs/record.md describes the format."""
