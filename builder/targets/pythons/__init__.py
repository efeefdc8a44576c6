"""The Python of a target: Debian's own, or another from an archive."""
