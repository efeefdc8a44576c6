"""What the readers share: entries made from a table's keys, and markers that ask for extras."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from builder.errors import UsageError
from builder.index.fetcher import HASH_NAMES
from builder.index.filenames import parse_version
from builder.index.urls import shown, url_of
from builder.resolve.entries import Entry, located, parse_entry

T = TypeVar("T")

_ALWAYS, _NEVER = 'os_name != ""', 'os_name == ""'
_MEMBERSHIP = re.compile(r'"([^"]*)" (not in|in) (extras|dependency_groups)')
_EXTRA = re.compile(r'extra ([=!]=) "([^"]*)"|"([^"]*)" ([=!]=) extra')


def make_entry(
    name: str,
    wanted: str | Path | UsageError,
    origin: str,
    *,
    extras: Iterable[str] = (),
    marker: Marker | None = None,
) -> Entry:
    """Make the entry for a project, given its specifier, its `@ URL`, its path, or what is wrong.

    An error is kept in the entry, since it matters only if the target needs the project.
    """
    if not re.fullmatch(r"[a-z0-9]([\w.-]*[a-z0-9])?", name, re.ASCII | re.IGNORECASE):
        raise UsageError(f"{origin}: {shown(name)[:100]!r} is not the name of a project.")
    names = ",".join(sorted(extras))
    text = name + (f"[{names}]" if names else "")
    try:
        with located(origin):
            if isinstance(wanted, UsageError):
                raise wanted
            text += f" @ {url_of(wanted)}" if isinstance(wanted, Path) else wanted
            entry = parse_entry(f"{text} ; {marker}" if marker else text, Path(), origin)
    except UsageError as error:
        return Entry(Requirement(name), origin, marker=marker, problem=error)
    if isinstance(entry.spec, Path) and isinstance(wanted, Path):
        entry = replace(entry, spec=Path(os.path.normpath(wanted)))
    return entry


def git_reference(
    url: str, revision: str | None, subdirectory: str | None, file: str | None = None
) -> str:
    """Write a repository as pip does, or a wheel or sdist in one as uv does, for `make_entry`."""
    url = re.sub(r"^([\w.-]+@[\w.-]+):/?", r"ssh://\1/", url.removeprefix("git+"))
    url = f"git+{url}" + (f"@{revision}" if revision else "") + (f"#path={file}" if file else "")
    return archive_reference(url, subdirectory)


def archive_reference(url: str, subdirectory: str | None) -> str:
    """Write a URL as pip does, for `make_entry`."""
    part = f"{'&' if '#' in url else '#'}subdirectory={subdirectory}" if subdirectory else ""
    return " @ " + (url + part).replace(" ", "%20")


def check_locked(
    asked: Iterable[Entry], versions: Mapping[str, str | None], lock: Path, hint: str
) -> None:
    """Refuse a lock that lacks what a project asks for. `versions` are what the target gets."""
    for entry in asked:
        name = entry.project
        specifier = entry.spec.specifier if isinstance(entry.spec, Requirement) else SpecifierSet()
        version = parse_version(versions.get(name or "") or "")
        if name and (name not in versions or (version and not specifier.contains(version, True))):
            message = (
                f"{entry.origin}: {lock.name} has no {name}{specifier}, and so is out of date."
            )
            raise UsageError(message, hint=hint)


def checkable_hashes(name: str, files: Collection[Mapping[str, str]]) -> tuple[str, ...]:
    """List for each file its sha256, or else all its hashes that we can check."""
    hashes: list[str] = []
    for file in files:
        given = {algorithm.lower(): value.lower() for algorithm, value in file.items()}
        algorithms = ["sha256"] if "sha256" in given else sorted(HASH_NAMES & given.keys())
        hashes += (f"{algorithm}:{given[algorithm]}" for algorithm in algorithms)
    if any(files) and not hashes:
        raise UsageError(f"{name} has no hash of a known algorithm.", hint="Lock it with sha256.")
    return tuple(dict.fromkeys(hashes))


def split_hash(text: str | None) -> dict[str, str]:
    """Turn `sha256:HEX` into a mapping."""
    algorithm, _, value = (text or "").lower().partition(":")
    return {algorithm: value} if value else {}


def parse_marker(text: str | None, origin: object) -> Marker | None:
    try:
        # Poetry writes `<empty>` for what no environment needs.
        return Marker(text.replace("<empty>", _NEVER)) if text else None
    except (ValueError, RecursionError):
        raise UsageError(f"{origin}: {shown(text or '')[:200]!r} is not a valid marker.") from None


def parse_python(text: str, origin: object) -> SpecifierSet:
    try:
        hash(specifier := SpecifierSet(text))  # Python refuses a very long number only now.
    except ValueError:
        raise UsageError(f"{origin} has an invalid requires-python.") from None
    return specifier


def all_of(*markers: Marker | None) -> Marker | None:
    """Join markers with `and`."""
    texts = [f"({marker})" for marker in markers if marker]
    return Marker(" and ".join(texts)) if texts else None


def settled(marker: Marker, extras: Collection[str], groups: Collection[str] = ()) -> Marker:
    """Answer what a marker asks about extras and groups, and leave what it asks of the target."""

    def membership(match: re.Match[str]) -> str:
        is_member = canonicalize_name(match[1]) in (extras if match[3] == "extras" else groups)
        return _ALWAYS if is_member == (match[2] == "in") else _NEVER

    def comparison(match: re.Match[str]) -> str:
        is_chosen = canonicalize_name(match[2] or match[3] or "") in extras
        return _ALWAYS if is_chosen == ((match[1] or match[4]) == "==") else _NEVER

    return Marker(_EXTRA.sub(comparison, _MEMBERSHIP.sub(membership, str(marker))))


def by_normal_name(table: Mapping[str, T]) -> dict[str, T]:
    return {canonicalize_name(name): value for name, value in table.items()}
