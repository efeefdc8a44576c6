"""Each rule, on the output of a real failure."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from builder.errors import Cause
from builder.recipes.diagnosis import diagnose, findings, rules

SAMPLES = Path(__file__).parents[1] / "data" / "failures"


def sample(path):
    """Its first line gives the subject that must be found, and its second where it came from."""
    subject, _, *lines = path.read_text().splitlines()
    return subject.removeprefix("subject:").strip(), lines


def test_every_rule_has_a_sample():
    assert {path.name.partition(".")[0] for path in SAMPLES.iterdir()} == {r.name for r in rules()}


@pytest.mark.parametrize("path", sorted(SAMPLES.iterdir()), ids=lambda path: path.name)
def test_a_sample_is_read_by_its_rule(path):
    subject, lines = sample(path)
    rule = next(rule for rule in rules() if rule.name == path.name.partition(".")[0])
    found = next(f for f in findings(lines) if f.quiet) if rule.quiet else diagnose(lines)
    assert (found.rule, found.cause, found.subject) == (rule.name, rule.cause, subject)
    assert 0 < len(found.lines) <= 5


def test_unknown_output_gives_its_last_error():
    found = diagnose(["running build", "KeyError: 'x'", "cleaning up"])
    assert (found.cause, found.message) == (
        Cause.BUILD_ERROR,
        "The package's build failed: KeyError: 'x'",
    )


def test_cmakes_own_error_outranks_the_traceback_of_what_ran_it():
    cmake = [
        "CMake Error at CMakeLists.txt:4 (message):",
        "  Only 64-bit systems",
        "  will do.",
        "",
    ]
    found = diagnose([*cmake, "Traceback:", "CalledProcessError: Command 'cmake' returned 1."])
    assert found.message == "The package's build failed: Only 64-bit systems will do."
    assert found.lines == tuple(cmake[:3])
    assert diagnose([*cmake, "KeyError: 'x'"]).message.endswith("KeyError: 'x'")


@pytest.mark.parametrize(
    "survived",
    [
        "warning: Temporary failure in name resolution",
        "sh: 1: git: not found",
        '    3 | puts("No space left on device")',
    ],
)
def test_what_a_build_survived_is_not_its_cause(survived):
    assert diagnose([survived, "x.c:3:1: error: expected ';'"]).rule == "compile-error"


def test_a_missing_source_file_is_no_header():
    assert diagnose(["cc1: fatal error: src/x.c: No such file or directory"]).rule == "missing-file"


def test_a_crate_names_the_library_that_it_lacks():
    found = diagnose(
        ["  The system library `openssl` required by crate `openssl-sys` was not found."]
    )
    assert (found.category, found.subject) == ("pkg-config", "openssl")


KNOWN_LINES = [line for path in sorted(SAMPLES.iterdir()) for line in sample(path)[1]]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.sampled_from(KNOWN_LINES) | st.text().map(lambda text: text.replace("\n", ""))))
def test_any_output_gets_a_short_diagnosis(lines):
    found = diagnose(lines)
    assert 0 < len(found.message) < 400
    assert len(found.lines) <= 10
