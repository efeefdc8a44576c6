"""`builder targets detect`, and the hints that name other targets."""

import os
import subprocess

import pytest
from click.testing import CliRunner

from builder.cli.targets import command
from builder.errors import UsageError
from builder.platforms import python_hint
from builder.targets.definition import all_platforms
from builder.targets.detect import SCRIPT, choose

PI = {"system": "debian", "suite": "bookworm", "machine": "armv7l", "bits": "32"}
PI |= {"architecture": "armhf", "glibc": "2.36", "python": "3.11"}
WIDE = {"machine": "aarch64", "bits": "64", "architecture": "arm64"}


def answer(**changes):
    return "".join(f"{name}={value}\n" for name, value in (PI | changes).items())


@pytest.mark.parametrize(
    ("changes", "flags", "notes"),
    [
        ({}, "bookworm-armv7l", 0),
        ({"machine": "aarch64"}, "bookworm-armv7l", 0),
        (WIDE, "bookworm-aarch64", 0),
        (WIDE | {"python": "3.13"}, "bookworm-aarch64 --python 3.13", 0),
        (WIDE | {"python": "3.14t"}, "bookworm-aarch64 --python 3.14t", 0),
        ({"python": ""}, "bookworm-armv7l", 1),
        ({"suite": "noble", "glibc": "2.39", "python": "3.12"}, "bookworm-armv7l --python 3.12", 1),
        ({"suite": "", "architecture": "", "glibc": "2.42", "python": "3.13"}, "trixie-armv7l", 1),
    ],
)
def test_a_board_gets_the_flags_that_fit(changes, flags, notes):
    choice = choose(answer(**changes))
    assert (" ".join(choice.flags), len(choice.notes)) == (f"--target {flags}", notes)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (answer(glibc=""), "no glibc"),
        (answer(suite="buster", glibc="2.28"), "glibc 2.28"),
        (answer(architecture="armel"), "soft-float"),
        (answer(machine="riscv64", architecture="riscv64", bits="64"), "riscv64"),
        (answer().replace("bits", "b"), "`bits=`"),
        (SCRIPT, "not what the script prints"),
    ],
)
def test_a_board_that_no_target_fits_is_told_why(text, words):
    with pytest.raises(UsageError, match=words):
        choose(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_answer_may_be_copied_from_a_terminal(encoding):
    copied = f"pi@board:~ $ {SCRIPT}\x1b[?2004l{answer()}pi@board:~ $ ".replace("\n", " \r\n")
    ran = CliRunner().invoke(command, ["detect", "-"], input=copied.encode(encoding))
    assert ran.stdout == "--target bookworm-armv7l\n"


def test_the_script_runs_in_a_plain_shell():
    script = CliRunner().invoke(command, ["detect"]).stdout
    printed = subprocess.check_output(["sh"], input=script, text=True)
    facts = dict(line.split("=") for line in printed.splitlines())
    assert facts.keys() == PI.keys()
    assert facts["machine"] == os.uname().machine
    assert f"glibc {facts['glibc']}" == os.confstr("CS_GNU_LIBC_VERSION")


def test_a_hint_names_only_targets_for_the_same_machine():
    targets = all_platforms()
    ours = targets["bookworm-aarch64"]
    assert ": trixie-aarch64. " in python_hint(ours, targets, lambda v: v.startswith("3.13."))
    assert "No aarch64 target" in python_hint(ours, targets, lambda v: v.startswith("3.12."))
