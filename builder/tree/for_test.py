"""What the test command needs beyond the wheelhouse, and the versions that a lock has for it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from builder.errors import UsageError, did_you_mean
from builder.index.pins import pinned_version
from builder.platforms import Platform
from builder.recipes.files import debian_names
from builder.resolve.entries import Entry, Selection, located, parse_entry
from builder.resolve.formats.pyproject import Project, project_at, with_local_sources
from builder.resolve.requirements_file import RequirementsFile, read_requirements
from builder.settings import DECLARED, Settings
from builder.util.text import listed, words_in

_LOCK_NAMES = ("uv.lock", "poetry.lock", "pylock.toml")


@dataclass(frozen=True)
class TestNeeds:
    entries: Sequence[Entry] = ()
    """From --test-group and --test-requires."""
    pinned: Sequence[Entry] = ()
    """What the locks have for any group or extra. It is installed only if something requires it."""
    apt: Sequence[str] = ()
    notes: Sequence[str] = ()


def read_test_needs(
    named: Sequence[Entry],
    files: Sequence[RequirementsFile],
    settings: Settings,
    platform: Platform,
) -> TestNeeds:
    """Read what the test's settings ask of the `files`, and of the folders that are `named`."""
    for name in ("test_requires", "test_group", "test_apt"):
        if getattr(settings, name) and not settings.test_command:
            raise UsageError(f"--{DECLARED[name].key} needs a --test-command.")
    if not settings.test_command:
        return TestNeeds()
    with located("--test-requires"):
        wishes = [parse_entry(text, Path(), "--test-requires") for text in settings.test_requires]
    wishes = [wish for wish in wishes if wish.applies(platform)]
    # A file speaks for the project in its folder.
    described = {file.path.parent.resolve() for file in files if file.offered.groups}
    projects = {
        entry.spec: project
        for entry in named
        if isinstance(entry.spec, Path) and entry.spec.resolve() not in described
        if (project := project_at(entry.spec))
    }
    grouped = list(_of_groups(files, [*projects.values()], settings, platform))
    notes = list(_unread_locks(projects, files) if wishes or grouped else ())
    pinned = {}
    if any(not entry.is_locked for entry in (*wishes, *grouped)):
        pinned = _choose([e for file in files for e in _all_locked(file, platform, notes)], wishes)
        pinned |= {entry.project: entry for entry in grouped if entry.is_locked}
    # A lock may have one as a folder, for which no constraint can stand.
    folders = (pinned[wish.project] for wish in wishes if wish.project in pinned)
    wishes += [replace(e, is_locked=False) for e in folders if isinstance(e.spec, Path)]
    apt = debian_names(settings.test_apt, "--test-apt")
    return TestNeeds([*grouped, *wishes], [*pinned.values()], apt, notes)


def _of_groups(
    files: Sequence[RequirementsFile],
    projects: Sequence[Project],
    settings: Settings,
    platform: Platform,
) -> Iterator[Entry]:
    """Yield what --test-group adds to the request."""
    groups = Selection.of(groups=words_in(settings.test_group))
    offers = [*(file.offered for file in files), *(project.offered for project in projects)]
    hint = "--test-group is for a project's folder, or its pyproject.toml or lock named with -r."
    for name in sorted(groups.groups - (offered := {g for each in offers for g in each.groups})):
        if offered:
            hint = f"{did_you_mean(name, offered)} It has: {listed(sorted(offered))}.".strip()
        raise UsageError(f"The project has no dependency group {name!r:.100}.", hint=hint)
    chosen = Selection.of(words_in(settings.extra), words_in(settings.group))
    for file in (each for each in files if each.offered.groups & groups.groups):
        wider = read_requirements(file.path, chosen | groups)
        wider.with_dependencies = True
        requested = file.for_target(platform)
        yield from (entry for entry in wider.for_target(platform) if entry not in requested)
    for project in projects:
        main = project.entries(Selection(), platform)
        added = (entry for entry in project.entries(groups, platform) if entry not in main)
        for entry in with_local_sources([e for e in added if e.applies(platform)], platform, True):
            if entry.problem:
                raise entry.problem
            yield entry


def _all_locked(file: RequirementsFile, platform: Platform, notes: list[str]) -> list[Entry]:
    """List what a lock has for any group or extra. Add to `notes` those that cannot be read."""
    if not file.is_lock:
        return []
    try:
        return read_requirements(file.path, file.offered).for_target(platform)
    except UsageError:  # Some of them conflict, or one is out of date.
        pass
    parts = {f"group {name}": Selection.of(groups=[name]) for name in file.offered.groups}
    parts |= {f"extra {name}": Selection.of(extras=[name]) for name in file.offered.extras}
    entries = file.for_target(platform)
    for label, selection in sorted(parts.items()):
        try:
            entries += read_requirements(file.path, selection).for_target(platform)
        except UsageError as error:
            notes.append(f"The test cannot follow the lock's {label}. {error.message}")
    return entries


def _choose(locked: Sequence[Entry], wishes: Sequence[Entry]) -> dict[str | None, Entry]:
    """Take for each project the newest of its locked versions that the `wishes` allow."""

    def objector(entry: Entry) -> Entry | None:
        version, alike = _version_of(entry), (w for w in wishes if w.project == entry.project)
        unmet = (w for w in alike if version and not _specifier_of(w).contains(version, True))
        return next(unmet, None)

    # A wish with a URL or a path names its own file.
    own = {wish.project for wish in wishes if not wish.is_from_an_index}
    best_last = sorted(locked, key=lambda e: (not objector(e), _version_of(e) or Version("0")))
    chosen = {entry.project: entry for entry in best_last if entry.project not in own}
    for name, entry in chosen.items():
        if wish := objector(entry):
            raise UsageError(
                f"{entry.origin.partition(': ')[0]} locks {name} at {_version_of(entry)}, "
                f"and --test-requires asks for {name}{_specifier_of(wish)}.",
                hint="Leave the version out, or update the lock first.",
            )
    return chosen


def _specifier_of(entry: Entry) -> SpecifierSet:
    return entry.spec.specifier if isinstance(entry.spec, Requirement) else SpecifierSet()


def _version_of(entry: Entry) -> Version | None:
    return pinned_version(_specifier_of(entry))


def _unread_locks(folders: Iterable[Path], files: Sequence[RequirementsFile]) -> Iterator[str]:
    if not any(file.is_lock for file in files):
        for lock in (folder / name for folder in folders for name in _LOCK_NAMES):
            if lock.is_file():
                yield f"The test does not get the versions in {lock}. For those, add -r {lock}."
