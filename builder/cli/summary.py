"""How a run over several packages ends: a table, and what to do on the board."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from builder.cli.report import say, show_problem
from builder.platforms import Platform
from builder.records.model import Record
from builder.records.wheelhouse import Member, Origin, Tested, Wheelhouse
from builder.util.text import listed
from builder.wheelhouse.board import board_commands
from builder.wheelhouse.diff import Change, Changes, Kind, compare

if TYPE_CHECKING:
    from builder.wheelhouse.dry_run import Step

_MOST_NAMED = 8


def show_wheelhouse(house: Wheelhouse, platform: Platform, *, err: bool) -> None:
    rows = [*map(_row, house.members), *sorted(map(_failed_row, house.failures))]
    rows += ((d.name, d.version, "from apt", d.package) for d in house.system_distributions)
    _show_table([("Package", "Version", "Result", "Notes"), *rows], err=err)
    counts, results = Counter(row[2] for row in rows), (*Origin, "from apt", "failed")
    tally = ", ".join(f"{counts[each]} {each}" for each in results if counts[each])
    colour = "red" if house.failures else "green"
    say(
        f"{tally or 'nothing'}, in {house.folder}",
        label=f"{house.target}:",
        colour=colour,
        err=err,
    )
    if house.lock:
        say(str(house.lock), label="lock:", err=err)
        show_changes(compare(house.earlier, house), err=err, is_first=not house.earlier)
    for line in () if house.has_failed else board_commands(house, platform):
        say(line, label="on the board:", err=err)


def show_changes(changes: Changes, *, err: bool, is_first: bool = False) -> None:
    """Print a line for each change. Of a first lock, only the packages are named."""
    if is_first:
        names = [change.name for change in changes.packages]
        say(listed(names, _MOST_NAMED) or "nothing", label="added:", err=err)
        return
    if not changes:
        say("none", label="changes:", err=err)
    for change in filter(None, (changes.target, *changes.packages)):
        say(_described(change), label=f"{change.kind}:", err=err)
    for change in changes.debian_packages:
        say(f"Debian package {change}", label=f"{change.kind}:", err=err)
    for change in changes.warnings:
        say(f"warning of {change}", label=f"{change.kind}:", err=err)


def show_test(test: Tested, *, quiet: bool, err: bool) -> None:
    if failure := test.failure:
        show_problem("error (test):", failure.message, failure.lines, failure.hint)
        say(str(test.log), label="log:")
    elif not quiet:
        where = f" on {listed(test.run.boards)}" if test.run.boards else ""
        say(f"passed{where}; its output is in {test.log}", label="test:", colour="green", err=err)


def show_dry_run(
    target: str, steps: Sequence["Step"], changes: Sequence[Change] | None, *, as_json: bool
) -> None:
    by_name = {change.name: change for change in changes or ()}
    rows = [("Package", "Version", "Would", "Notes")]
    for step in steps:
        note = step.failure.cause if step.failure else step.unknown
        rows.append((step.package, step.version or "", step.action, note))
        if failure := step.failure:
            message = f"{step.package}: {failure.message}"
            show_problem(f"error ({failure.cause}):", message, failure.lines, failure.hint)
        if as_json:
            _print_step(
                target, step.package, step.version, step.action, note, by_name.get(step.package)
            )
    for change in by_name.values():
        if as_json and change.kind is Kind.REMOVED:
            _print_step(target, change.name, change.old, "remove", "", change)
    _show_table(rows, err=as_json)
    wheels = [step for step in steps if step.action != "use"]
    if any(each.kind is not Kind.ADDED for each in by_name.values()) or len(by_name) < len(wheels):
        for change in by_name.values():
            say(_described(change), label=f"would be {change.kind}:", err=as_json)
    if changes == []:
        say("none", label="changes:", err=as_json)
    counts = Counter(step.action for step in steps)
    tally = ", ".join(f"{action} {count}" for action, count in sorted(counts.items()))
    say(f"would {tally or 'do nothing'}. Nothing was built.", label=f"{target}:", err=as_json)
    if counts["build"]:
        text = (
            "Only a build tells its build requirements, its Debian packages and whether it works."
        )
        say(text, label="note:", colour="cyan", err=as_json)


def _print_step(
    target: str, package: str, version: str | None, action: str, note: str, change: Change | None
) -> None:
    facts = {"package": package, "version": version, "target": target, "action": action}
    locked = change.old if change else None
    print(json.dumps(facts | {"note": note, "change": change and change.kind, "old": locked}))


def _described(change: Change) -> str:
    return f"{change}: {'; '.join(change.causes)}" if change.causes else str(change)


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
