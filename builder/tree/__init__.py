"""The run-time tree of an application: request, resolve, schedule."""
