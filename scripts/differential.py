"""Compares host-speed tools with emulated ones, on generated commands and Python programs.

    .venv/bin/python -m scripts.differential [--target NAME] [--seed N] [--minutes 30]
    .venv/bin/python -m scripts.differential --every-example

The second form tries each example in builder/targets/host_speed/shims/compared.toml once.
"""

import argparse
import sys
import time
from collections import Counter

from builder.events import ignore
from builder.pipeline.context import open_context
from builder.settings import DEFAULT_TARGET, Settings
from builder.targets.definition import load_target
from tests.support.differential import Generator, both_ways, machine_flags


def for_minutes(generator, minutes):
    end = time.monotonic() + 60 * minutes
    while time.monotonic() < end:
        yield generator.case()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default=DEFAULT_TARGET)
    parser.add_argument("--seed", type=int, default=int(time.time()))
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--every-example", action="store_true")
    options = parser.parse_args()
    counts = Counter()
    with open_context(Settings.load(), load_target(options.target)) as ctx:
        system = ctx.preparer.build_root(["gfortran"], ignore)
        with both_ways(ctx.preparer.roots, system) as ways:
            generator = Generator(options.seed, machine_flags(ways.emulated), fortran=True)
            cases = for_minutes(generator, options.minutes)
            for case in generator.every_example() if options.every_example else cases:
                differences = ways.differences(case)
                counts["different" if differences else "the same"] += 1
                if differences:
                    print(case.script, *differences, sep="\n    ", flush=True)
    print(f"{options.target}, seed {options.seed}: {dict(counts)}")
    sys.exit(bool(counts["different"]))


if __name__ == "__main__":
    main()
