"""What starts a virtual machine, and what runs in it."""
