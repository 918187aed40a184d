"""A collected dataset: writing, reading, checking and sharing it."""
