"""Compares host-speed tools with emulated ones, on generated commands and Python programs.

    .venv/bin/python -m scripts.differential [--target NAME] [--seed N] [--minutes 30]
    .venv/bin/python -m scripts.differential --every-example
    .venv/bin/python -m scripts.differential --python-tests

The second form tries each example in builder/targets/host_speed/shims/compared.toml once. The
third runs some of Python's own tests on the twin, and under QEMU those that fail there.
"""

import argparse
import sys
import time
from collections import Counter

from builder.events import ignore
from builder.pipeline.context import open_context
from builder.settings import DEFAULT_TARGET, Settings
from builder.targets.definition import load_target
from tests.support.differential import Case, Generator, both_ways, machine_flags

PYTHON_TESTS = ("struct", "math", "os", "sysconfig", "locale")


def for_minutes(generator, minutes):
    end = time.monotonic() + 60 * minutes
    while time.monotonic() < end:
        yield generator.case()


def compare(ways, cases, counts):
    for case in cases:
        differences = ways.differences(case)
        counts["different" if differences else "the same"] += 1
        if differences:
            print(case.script, *differences, sep="\n    ", flush=True)


def reported(side, word):
    return [line.split()[1:] for line in side.lines if line.startswith(f"@{word} ")]


def run_python_tests(ways, module, counts):
    first, failed = 0, []
    while True:
        outcome = ways.fast.run(Case(f"python3 own_tests.py {module} {first}"))
        started, ended = reported(ways.fast, "started"), reported(ways.fast, "ended")
        counts.update(verdict for verdict, _ in ended if verdict != "failed")
        failed += (name for verdict, name in ended if verdict == "failed")
        if len(started) == len(ended):
            counts["modules that fall back as they load"] += not (outcome or started)
            break
        if outcome:
            failed.append(started[-1][1])
        counts["fell back"] += not outcome
        first = int(started[-1][0]) + 1
    if failed:
        ways.emulated.run(Case(f"python3 own_tests.py {module} 0 {' '.join(failed)}"))
        for verdict, name in reported(ways.emulated, "ended"):
            counts["failed both ways" if verdict == "failed" else "different"] += 1
            if verdict != "failed":
                print(f"{name} fails only on the twin", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default=DEFAULT_TARGET)
    parser.add_argument("--seed", type=int, default=int(time.time()))
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--every-example", action="store_true")
    parser.add_argument("--python-tests", action="store_true")
    options = parser.parse_args()
    counts, target = Counter(), load_target(options.target)
    testsuite = f"libpython{target.platform.python_series}-testsuite"
    with open_context(Settings.load(), target) as ctx:
        system = ctx.preparer.build_root(
            [testsuite if options.python_tests else "gfortran"], ignore
        )
        with both_ways(ctx.preparer.roots, system) as ways:
            generator = Generator(options.seed, machine_flags(ways.emulated), fortran=True)
            if options.python_tests:
                for module in PYTHON_TESTS:
                    run_python_tests(ways, module, counts)
            elif options.every_example:
                compare(ways, generator.every_example(), counts)
            else:
                compare(ways, for_minutes(generator, options.minutes), counts)
    print(f"{options.target}, seed {options.seed}: {dict(counts)}")
    sys.exit(bool(counts["different"]))


if __name__ == "__main__":
    main()
