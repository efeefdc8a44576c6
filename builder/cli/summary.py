"""How a run over several packages ends: a table, and what to do on the board."""

import json
import os
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from builder.cli.report import say, show_problem
from builder.platforms import Platform
from builder.records.model import Record
from builder.records.wheelhouse import VENV_PACKAGE, Member, Origin, Tested, Wheelhouse

if TYPE_CHECKING:
    from builder.wheelhouse.dry_run import Step


def show_wheelhouse(house: Wheelhouse, platform: Platform, *, err: bool) -> None:
    rows = sorted([*map(_row, house.members), *map(_failed_row, house.failures)])
    _show_table([("Package", "Version", "Result", "Notes"), *rows], err=err)
    counts = Counter(row[2] for row in rows)
    tally = ", ".join(f"{counts[each]} {each}" for each in (*Origin, "failed") if counts[each])
    colour = "red" if house.failures else "green"
    say(
        f"{tally or 'nothing'}, in {house.folder}",
        label=f"{house.target}:",
        colour=colour,
        err=err,
    )
    if house.lock:
        say(str(house.lock), label="lock:", err=err)
    for line in _board_commands(house, platform):
        say(line, label="on the board:", err=err)


def show_test(test: Tested, *, quiet: bool, err: bool) -> None:
    if failure := test.failure:
        show_problem("error (test):", failure.message, failure.lines, failure.hint)
        say(str(test.log), label="log:")
    elif not quiet:
        say(f"passed; its output is in {test.log}", label="test:", colour="green", err=err)


def show_dry_run(target: str, steps: Sequence["Step"], *, as_json: bool) -> None:
    rows = [("Package", "Version", "Would", "Notes")]
    for step in steps:
        note = step.failure.cause if step.failure else step.unknown
        rows.append((step.package, step.version or "", step.action, note))
        if failure := step.failure:
            message = f"{step.package}: {failure.message}"
            show_problem(f"error ({failure.cause}):", message, failure.lines, failure.hint)
        if as_json:
            facts = {"package": step.package, "version": step.version, "target": target}
            print(json.dumps(facts | {"action": step.action, "note": note}))
    _show_table(rows, err=as_json)
    counts = Counter(step.action for step in steps)
    tally = ", ".join(f"{action} {count}" for action, count in sorted(counts.items()))
    say(f"would {tally or 'do nothing'}. Nothing was built.", label=f"{target}:", err=as_json)
    if counts["build"]:
        text = (
            "Only a build tells its build requirements, its Debian packages and whether it works."
        )
        say(text, label="note:", colour="cyan", err=as_json)


def _board_commands(house: Wheelhouse, platform: Platform) -> Iterator[str]:
    """Yield what installs the wheelhouse on a fresh Debian, whose pip wants a venv."""
    if house.debs:
        index = os.path.join(".", house.debs)
        apt = ["sudo", "apt", "install", "--with-source", index, "--no-install-recommends"]
        yield shlex.join([*apt, VENV_PACKAGE, *house.apt_dependencies])
    else:
        if house.pins:
            yield f"sudo apt update && sudo apt install {VENV_PACKAGE}"
        if house.apt_dependencies:
            yield f"sudo apt install {' '.join(house.apt_dependencies)}"
    if house.pins:
        yield f"{platform.python_command} -m venv venv"
        # The pins are the whole tree. pip would follow a dependency's URL, or refuse an override.
        pip = ["venv/bin/pip", "install", "--no-index", "-f", str(house.folder)]
        yield shlex.join([*pip, "-r", str(house.pins), "--no-deps"])


def _show_table(rows: Sequence[tuple[str, ...]], *, err: bool) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    say("\n".join(["", *table, ""]), err=err)


def _row(member: Member) -> tuple[str, ...]:
    kinds = ", ".join(dict.fromkeys(w.kind for w in (*member.warnings, *member.tree_warnings)))
    return member.name, member.version, member.origin, kinds and f"warning: {kinds}"


def _failed_row(record: Record) -> tuple[str, ...]:
    cause = record.failure.cause if record.failure else ""
    return record.package, record.version or "", "failed", cause
