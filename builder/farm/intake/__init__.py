"""What turns an operator's commands, and an index's news, into jobs."""
