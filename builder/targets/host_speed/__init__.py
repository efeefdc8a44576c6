"""Tools that run on the host, in place of the emulated ones of a root."""
