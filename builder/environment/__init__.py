"""The sandboxes in which a package's code runs: one to build it, one to try the wheel."""
