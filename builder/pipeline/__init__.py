"""From a request to a wheel, a log and a record. Start reading at `build.py`."""
