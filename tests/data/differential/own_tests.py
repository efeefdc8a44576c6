"""Runs a module of Python's own tests from the Nth on, or those that are named after N."""

import sys
import unittest


def each_test(suite):
    for member in suite:
        yield from each_test(member) if isinstance(member, unittest.TestSuite) else [member]


module, first, *named = sys.argv[1:]
tests = list(each_test(unittest.defaultTestLoader.loadTestsFromName(f"test.test_{module}")))
for number, test in list(enumerate(tests))[int(first) :]:
    if not named or test.id() in named:
        print("\n@started", number, test.id(), flush=True)
        result = unittest.TestSuite([test]).run(unittest.TestResult())
        verdict = "skipped" if result.skipped else "passed"
        print("\n@ended", verdict if result.wasSuccessful() else "failed", test.id(), flush=True)
