#!/usr/bin/env python3
"""Builds each spec of a list three times, in unlike ways, and prints how many give equal bytes.

    sudo .venv/bin/python scripts/reproducibility.py scripts/reproducible-packages.txt

The first two are those of `builder run --verify`. The third differs in its user, cache folder, file
system (tmpfs, which lists folders in another order), umask, time zone, locale, host name and CPU
count. The script needs root, to change its user.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from builder.resolve.requirements_file import read_requirements
from builder.wheels.compare import compare

NOBODY = 65534
TIMED_OUT = 124


class NotMeasured(Exception):
    pass


def build(spec, folder, limit, flags=(), prefix=(), **options):
    command = [sys.executable, "-m", "builder", "run", "--json", "--rebuild", "-w", folder, spec]
    command = ["timeout", str(limit), *prefix, *command, *flags]
    ran = subprocess.run(command, capture_output=True, text=True, **options)
    if ran.returncode:
        last_line = ran.stderr.strip().rpartition("\n")[2]
        raise NotMeasured(f"over {limit} s" if ran.returncode == TIMED_OUT else last_line)
    record = json.loads(ran.stdout)
    return record, folder / record["wheel"]["filename"]


def build_otherwise(spec, home, limit):
    prefix = [
        *("unshare", "--uts", "sh", "-c", 'hostname elsewhere && exec "$@"', "sh"),
        *("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"),
        *("taskset", "-c", str(max(os.sched_getaffinity(0)))),
    ]
    environment = os.environ | {
        "HOME": str(home),
        "BUILDER_CACHE_DIR": str(home / "another cache"),
        "TZ": "Pacific/Kiritimati",
        "LC_ALL": "C",
        "PYTHONHASHSEED": "7",
    }
    options = {"env": environment, "umask": 0o077, "cwd": home}
    return build(spec, home / "wheels", limit, [], prefix, **options)


def measure(spec, first, home, limit):
    """Print how the builds of one spec compare, and say whether they all gave the same bytes."""
    one, wheel = build(spec, first, limit, ["--verify"])
    if not (verdict := one["reproducibility"]):
        raise NotMeasured("no second build")
    other, other_wheel = build_otherwise(spec, home, limit)
    fixes = [r["remedy"] for r in one["repairs"] if r["kept"] and r["kind"] == "reproducibility"]
    same = verdict["reproduced"] and one["wheel"]["sha256"] == other["wheel"]["sha256"]
    kind = "pure" if wheel.name.endswith("-any.whl") else "compiled"
    print(f"{spec:28} {kind:9} {'equal' if same else 'DIFFERENT':10}", *verdict["varied"], sep="  ")
    for warning in one["warnings"]:
        if warning["kind"] == "unreproducible":
            print(f"  {warning['message']}")
    if fixes:
        print(f"  The first two builds are equal only with {fixes[0]}.")
    elif one["inputs_digest"] != other["inputs_digest"]:
        print("  The inputs differ. Is the usual cache's target out of date?")
    for difference in compare(one["wheel"]["members"], wheel, other_wheel):
        print(f"  {difference.member}: {difference.summary}", *difference.detail, sep="\n    ")
    return same


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("specs", type=Path)
    parser.add_argument("--limit", type=int, default=3600, help="seconds for each `builder run`")
    options = parser.parse_args()
    specs = [str(entry.spec) for entry in read_requirements(options.specs).requirements]
    if os.getuid():
        sys.exit("Run this as root.")
    sys.stdout.reconfigure(line_buffering=True)
    results = []
    with (
        tempfile.TemporaryDirectory() as first,
        tempfile.TemporaryDirectory(dir="/dev/shm") as home,
    ):
        os.chown(home, NOBODY, NOBODY)
        for spec in specs:
            try:
                results.append(measure(spec, Path(first), Path(home), options.limit))
            except NotMeasured as reason:
                print(f"{spec:28} not measured: {reason}")
    print(f"\nEqual bytes: {sum(results)} of {len(results)} measured, of {len(specs)}")
    sys.exit(sum(results) < len(specs))


if __name__ == "__main__":
    main()
