"""What has been measured so far, kept in a file: the whole benchmark takes hours."""

import json
import os
import statistics
import sys
import time
from contextlib import contextmanager


class Results:
    def __init__(self, path):
        self._path = path
        self._runs = json.loads(path.read_text()) if path.exists() else {}

    def runs(self, subject, name):
        return self._runs.get(subject, {}).get(name, [])

    def median(self, subject, name):
        runs = self.runs(subject, name)
        return statistics.median(runs) if runs else None

    def add(self, subject, name, value):
        self._runs.setdefault(subject, {}).setdefault(name, []).append(value)
        self._path.write_text(json.dumps(self._runs, indent=1))
        print(subject, name, value, file=sys.stderr)

    @contextmanager
    def timing(self, subject, name, clock=time.monotonic):
        start = clock()
        yield
        self.add(subject, name, round(clock() - start, 3))

    def cpu_timing(self, subject, name):
        """Time the CPU, user and system, that the programs which we start use."""
        return self.timing(subject, name, lambda: sum(os.times()[2:4]))
