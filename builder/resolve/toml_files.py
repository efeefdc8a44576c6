"""Requirements from a `pyproject.toml` or a `pylock.toml`."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from builder.errors import UsageError
from builder.index.fetcher import HASH_NAMES
from builder.index.filenames import version_in
from builder.index.urls import filename_of, is_local, path_of, shown, url_of
from builder.resolve.entries import RequirementsFile, located, parse_entry
from builder.util.userfiles import read_toml

if TYPE_CHECKING:
    from packaging.pylock import Package

_MEMBERSHIP = re.compile(r'"([^"]*)" (not in|in) (extras|dependency_groups)')


def read_toml_requirements(path: Path) -> RequirementsFile:
    data = read_toml(path)
    if "lock-version" in data or path.name.startswith("pylock."):
        return _from_lock(path, data)
    return _from_project(path, data)


def _from_project(path: Path, data: Mapping[str, Any]) -> RequirementsFile:
    project = data.get("project")
    hint = "Export the requirements to a requirements.txt or a pylock.toml, and name that."
    if not isinstance(project, dict):
        raise UsageError(f"{path} has no [project] table.", hint=hint)
    if isinstance(dynamic := project.get("dynamic"), list) and "dependencies" in dynamic:
        raise UsageError(f"{path}: project.dependencies is dynamic.", hint=hint)
    texts = project.get("dependencies", [])
    if not (isinstance(texts, list) and all(isinstance(text, str) for text in texts)):
        raise UsageError(f"{path}: project.dependencies must be a list of strings.")
    result = RequirementsFile(path)
    for position, text in enumerate(texts):
        with located(origin := f"{path}: project.dependencies[{position}]"):
            result.requirements.append(parse_entry(text, path.parent, origin))
    return result


def _from_lock(path: Path, data: Mapping[str, Any]) -> RequirementsFile:
    from packaging.pylock import Pylock, PylockValidationError

    try:
        lock = Pylock.from_dict(data)
        hash((lock.requires_python, *(each.requires_python for each in lock.packages)))
    except PylockValidationError as error:
        problem = shown(error.message.partition("\n")[0])
        place = f" in {error.context}" if error.context else ""
        raise UsageError(f"{path} is not a valid lock file: {problem}{place}.") from None
    except ValueError:  # Hashing parses the versions, and Python refuses a very long number.
        raise UsageError(f"{path} has an invalid requires-python.") from None
    result = RequirementsFile(
        path,
        is_lock=True,
        requires_python=lock.requires_python,
        environments=list(lock.environments or ()),
    )
    groups = set(map(canonicalize_name, lock.default_groups or ()))
    places: dict[str, None] = {}
    for position, package in enumerate(lock.packages):
        marker = package.marker and _without_groups(package.marker, groups)
        try:
            with located(origin := f"{path}: packages[{position}]"):
                text = _locked_spec(package, path.parent) + (f" ; {marker}" if marker else "")
                entry = replace(parse_entry(text, path.parent, origin), hashes=_hashes(package))
        except UsageError as error:
            if not marker:
                raise
            result.unusable.append((Marker(marker), error))
            continue
        folders = _local_folders(package, path.parent)
        places |= dict.fromkeys(folders)
        index = None if folders else package.index
        result.requirements.append(
            replace(entry, index=index, requires_python=package.requires_python)
        )
    result.find_links = list(places)
    return result


def _locked_spec(package: "Package", folder: Path) -> str:
    archive, directory = package.archive, package.directory
    if package.vcs or (archive and archive.subdirectory):
        raise UsageError(
            f"{package.name} comes from a repository or from part of one, which is not supported.",
            hint="Check it out and name the folder.",
        )
    if directory:
        return (
            f"{package.name} @ {url_of(folder / directory.path / (directory.subdirectory or ''))}"
        )
    if archive:
        return f"{package.name} @ {url_of(folder / archive.path) if archive.path else archive.url}"
    files = filter(None, [package.sdist, *(package.wheels or ())])
    names = (file.name or filename_of(file.path or file.url or "") for file in files)
    version = package.version or version_in(next(names, ""), package.name)
    return f"{package.name}=={version}"


def _hashes(package: "Package") -> tuple[str, ...]:
    """For each file its sha256, or else all that we can check."""
    hashes: list[str] = []
    files = list(filter(None, [package.archive, package.sdist, *(package.wheels or ())]))
    for file in files:
        given = {name.lower(): value.lower() for name, value in file.hashes.items()}
        names = ["sha256"] if "sha256" in given else sorted(HASH_NAMES & given.keys())
        hashes += (f"{name}:{given[name]}" for name in names)
    if files and not hashes:
        raise UsageError(
            f"{package.name} has no hash of a known algorithm.", hint="Lock it with sha256."
        )
    return tuple(dict.fromkeys(hashes))


def _local_folders(package: "Package", folder: Path) -> list[str]:
    return [
        str((folder / file.path if file.path else path_of(file.url or "")).parent)
        for file in filter(None, [package.sdist, *(package.wheels or ())])
        if file.path or is_local(file.url or "")
    ]


def _without_groups(marker: Marker, groups: Collection[str]) -> str:
    """Settle what only a lock's markers can ask: no extras, and the default groups."""

    def settle(match: re.Match[str]) -> str:
        is_member = match[3] == "dependency_groups" and canonicalize_name(match[1]) in groups
        return 'os_name != ""' if is_member == (match[2] == "in") else 'os_name == ""'

    return _MEMBERSHIP.sub(settle, str(marker))
