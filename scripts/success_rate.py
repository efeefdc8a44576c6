#!/usr/bin/env python3
"""Builds a list of specs, one a line, and prints the rate of success and the causes of failure.

    .venv/bin/python scripts/success_rate.py scripts/arm-packages.txt [FLAGS FOR builder run]

Shipped recipes are left out, so that the rate is of builds that succeed unaided.
"""

import argparse
import json
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from builder.resolve.requirements_file import read_requirements


def build(spec, flags):
    start = time.monotonic()
    command = [sys.executable, "-m", "builder", "run", "--json", "--no-shipped-recipes", spec]
    ran = subprocess.run([*command, *flags], capture_output=True, text=True)
    if not ran.stdout:
        sys.exit(ran.stderr)
    record = json.loads(ran.stdout)
    failure = record["failure"]
    notes = [repair["remedy"] for repair in record["repairs"] if repair["kept"]]
    notes += [f"apt: {' '.join(record['apt_dependencies'])}"] * bool(record["apt_dependencies"])
    notes += [f"warning: {warning['kind']}" for warning in record["warnings"]]
    notes += [failure["message"]] if failure else []
    seconds = time.monotonic() - start
    print(f"{spec:42} {outcome(record):22} {seconds:4.0f} s  {'; '.join(notes)}", flush=True)
    return record


def outcome(record):
    return record["failure"]["cause"] if record["failure"] else "built"


def needs_rust_or_a_download(record):
    rust = any(package["name"].startswith("rustc") for package in record["debian_packages"])
    return rust or outcome(record) == "network"


def rate(records):
    built = sum(outcome(record) == "built" for record in records)
    return f"{built} of {len(records)} ({built / max(len(records), 1):.0%})"


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("specs", type=Path)
    parser.add_argument("--at-once", type=int, default=1, help="builds to run side by side")
    arguments, flags = parser.parse_known_args()
    specs = [str(entry.spec) for entry in read_requirements(arguments.specs).requirements]
    with ThreadPoolExecutor(arguments.at_once) as pool:
        records = list(pool.map(lambda spec: build(spec, flags), specs))
    print(f"\nBuilt: {rate(records)}")
    plain = [record for record in records if not needs_rust_or_a_download(record)]
    print(f"Of those that need neither Rust nor a download: {rate(plain)}")
    for cause, count in Counter(map(outcome, records)).most_common():
        print(f"  {count:4} {cause}")


if __name__ == "__main__":
    main()
