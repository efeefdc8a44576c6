"""Runs the `builder` command as a user would."""

import json
import os
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

BUILDER = str(Path(sys.executable).with_name("builder"))


@dataclass
class Ran:
    status: int
    stdout: str
    stderr: str
    folder: Path

    @property
    def records(self):
        return [json.loads(line) for line in self.stdout.splitlines()]

    @property
    def record(self):
        (record,) = self.records
        return record

    @property
    def cause(self):
        return (self.record["failure"] or {}).get("cause")

    @property
    def stem(self):
        record = self.record
        stem = f"{record['package']}-{record['version'] or 'unknown'}-{record['target']}"
        beside_a_good_one = record["failure"] and (self.folder / f"{stem}.failed.log").exists()
        return f"{stem}.failed" if beside_a_good_one else stem

    @property
    def log_file(self):
        return self.folder / f"{self.stem}.log"

    @property
    def record_file(self):
        return self.folder / f"{self.stem}.record.json"

    @property
    def log(self):
        """Without timestamps."""
        return [line[24:] for line in self.log_file.read_text().splitlines()]

    @property
    def wheel(self):
        assert self.status == 0, self.stderr
        return self.folder / self.record["wheel"]["filename"]

    @property
    def warnings(self):
        return {each["kind"]: each["message"] for each in self.record["warnings"]}

    def member(self, name, text=True):
        with zipfile.ZipFile(self.wheel) as wheel:
            return wheel.read(name).decode() if text else wheel.read(name)


class Cli:
    def __init__(self, folder, cache, index):
        self.folder = folder
        self.config = folder / "config"
        self.environment = {
            "BUILDER_CACHE_DIR": str(cache),
            "BUILDER_CONFIG_DIR": str(self.config),
            "BUILDER_INDEX_URL": index.url,
        }

    def start(self, *arguments, env=None, prefix=(), **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [*prefix, BUILDER, *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | self.environment | {k: str(v) for k, v in (env or {}).items()},
            text=True,
            **(pipes | options),
        )

    def __call__(self, *arguments, input="", **options):
        with self.start(*arguments, **options) as process:
            try:
                stdout, stderr = process.communicate(input, timeout=900)
            finally:
                process.kill()
        crashed = [line for line in stderr.splitlines() if line.startswith("Traceback")]
        assert not crashed, stderr
        return Ran(process.returncode, stdout, stderr, self.folder / "wheelhouse")

    def run(self, *arguments, **options):
        return self("run", "--json", *arguments, **options)

    def write_config(self, name, text):
        path = self.config / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path
