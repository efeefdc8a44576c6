#!/usr/bin/env python3
"""Compares what builder takes from generated lock files with their own tool's export.

    scripts/compare_locks.py uv|poetry PROGRAM FIRST_SEED LAST_SEED

Poetry needs its export plugin. The folder of a project with a difference is kept.
"""

import shutil
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.support.generated_locks import Tool, compare
from tests.support.index import LoopbackIndex


def main(name, program, first, last):
    locked = compared = different = 0
    for seed in range(int(first), int(last) + 1):
        folder = Path(tempfile.mkdtemp(prefix=f"{name}-{seed}-"))
        tool = Tool(name, str(Path(program).absolute()), folder / "cache")
        with LoopbackIndex() as index:
            outcomes = list(compare(tool, seed, index, folder))
        differences = list(filter(None, outcomes))
        locked, compared = locked + bool(outcomes), compared + len(outcomes)
        different += len(differences)
        if differences:
            print(f"{folder}: {len(differences)}, such as {differences[0]}", flush=True)
        else:
            shutil.rmtree(folder)
    print(f"{locked} projects locked, {compared} selections compared, {different} differ")
    return bool(different)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
