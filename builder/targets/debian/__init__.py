"""Debian as a source of packages. Only this package calls apt."""
