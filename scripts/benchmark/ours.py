"""builder as a contender: the command, with a cache in one state or another."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

# A prepared target, and what a package needs added to it. No page, sdist, wheel or environment.
_PREPARED = (
    *("trees/apt-lists", "trees/bytecode", "trees/debs", "trees/host-speed", "trees/host-tools"),
    *("trees/roots", "notes/locks", "notes/repairs", "notes/targets"),
)


@dataclass(frozen=True)
class Ours:
    cache: Path
    folder: Path

    def command(self, *arguments, program=("-m", "builder")):
        with self._start(*program, *arguments, stderr=subprocess.PIPE) as process:
            output, errors = process.communicate()
        if process.returncode:
            sys.exit(errors)
        return output

    def moments_of_output(self, *arguments):
        """Run a command, and return the times of its start and of each line that it printed."""
        start = time.monotonic()
        with self._start("-m", "builder", *arguments, stderr=subprocess.STDOUT) as process:
            lines = [(time.monotonic(), line) for line in process.stdout]
        if process.returncode:
            sys.exit("".join(line for _, line in lines))
        return [start, *(moment for moment, _ in lines)]

    def _start(self, *arguments, stderr):
        return subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            env=os.environ | {"BUILDER_CACHE_DIR": str(self.cache)},
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
        )

    def build(self, spec, *flags):
        return json.loads(self.command("run", "--json", "-w", self.folder / "wheels", spec, *flags))

    @contextmanager
    def with_empty_cache(self):
        with tempfile.TemporaryDirectory(dir=self.folder) as cache:
            yield replace(self, cache=Path(cache))

    @contextmanager
    def without_downloads(self):
        with self.with_empty_cache() as other:
            for name in _PREPARED:
                (self.cache / name).mkdir(exist_ok=True)
                (other.cache / name).parent.mkdir(exist_ok=True)
                (other.cache / name).symlink_to(self.cache / name)
            yield other
