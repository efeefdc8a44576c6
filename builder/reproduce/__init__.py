"""Building again from a record or a log: verify, export and replay."""
