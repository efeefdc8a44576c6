"""Serve the index to installers, and pages to people. Nothing here writes."""
