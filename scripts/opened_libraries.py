#!/usr/bin/env python3
"""Prints how many releases that open a library work on the target, with the apt line that they get.

.venv/bin/python scripts/opened_libraries.py scripts/opened-libraries.txt [FLAGS FOR builder run]
"""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path


def works(spec, code, flags):
    test = ["--deps", "--no-shipped-recipes", "--test-command", f"python -c {shlex.quote(code)}"]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "builder", "run", "-q", spec, "-w", folder, *test, *flags]
        ran = subprocess.run(command, capture_output=True, text=True)
    print(f"{spec}: {'fails' if ran.returncode else 'works'}\n{ran.stderr}", end="", flush=True)
    return not ran.returncode


if __name__ == "__main__":
    lines = [line for line in Path(sys.argv[1]).read_text().splitlines() if line[:1] not in "#"]
    results = [works(*map(str.strip, line.split(";", 1)), sys.argv[2:]) for line in lines]
    print(f"{sum(results)} of {len(results)} work.")
