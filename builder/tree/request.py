"""What was asked for on the command line and in files, as it applies to each target."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from builder.boards import boards_for
from builder.errors import UsageError, did_you_mean
from builder.index.filenames import parse_requirement
from builder.index.links import Link
from builder.index.pins import pinned_version
from builder.index.urls import shown
from builder.platforms import Platform
from builder.recipes.files import debian_names, recipe_from_flags
from builder.records.wheelhouse import Wheelhouse
from builder.resolve.entries import Entry, Selection, parse_entry
from builder.resolve.graph import kernels_of
from builder.resolve.requirements_file import RequirementsFile, read_constraints, read_requirements
from builder.resolve.resolved import Resolved
from builder.settings import Settings
from builder.sources.fetch import looked_into
from builder.sources.sdist import expected_identity
from builder.targets.definition import Target, load_target
from builder.tree.for_test import TestNeeds, read_test_needs
from builder.tree.own_locks import read_own_locks, with_targets_of
from builder.util.text import words_in

COMMAND_LINE = "the command line"
NOT_NAMED = "a wheel's metadata"
"""The origin of an entry that no user wrote."""
_HASH_IN_URL = re.compile(r"[#&](sha256|sha384|sha512)=([0-9a-fA-F]+)")


@dataclass(frozen=True)
class Request:
    """For one target. `settings` has the files' options, that target alone, and its folder."""

    target: Target
    settings: Settings
    entries: Sequence[Entry]
    skipped: Sequence[Entry] = ()
    """Those whose markers are false."""
    constraints: Sequence[Requirement] = ()
    """Those that the files include. `settings.constraint` names more."""
    hashes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    files: Sequence[Path] = ()
    """Those that were named with -r."""
    for_other_kernels: Mapping[str, Entry] = field(default_factory=dict)
    """By project, what the files list only for a 64-bit kernel, say, under a 32-bit target."""
    test: TestNeeds = field(default_factory=TestNeeds)
    pinned: Sequence[Entry] = ()
    """Locked projects that are taken only if something requires them."""
    provided: Collection[str] = ()
    """Projects that the board gets in some other way."""
    overridden: Collection[str] = ()
    """Projects whose requirements the files set aside on purpose."""
    upgrades: Mapping[str, Requirement] = field(default_factory=dict)
    """What --upgrade-package says, by project."""
    lock: Wheelhouse | None = None
    """A lock of ours that was named with -r. Its projects are not among the `entries`."""
    kept: Sequence[Resolved] = ()
    """Wheels that stay for as long as they fit."""
    preferred: Mapping[str, Version] = field(default_factory=dict)
    """The version to try first, by project."""

    @property
    def locked(self) -> set[str]:
        """The projects that a lock file names. It lists what they require, too."""
        entries = (*self.entries, *self.for_other_kernels.values())
        return {project_of(entry) for entry in entries if entry.is_locked}

    @property
    def locked_files(self) -> dict[str, Sequence[Link]]:
        entries = (*self.pinned, *self.entries)
        return {project_of(e): e.files for e in entries if e.files and e.is_from_an_index}

    def names(self, project: str) -> bool:
        """Tell whether the user asked for a project, and not only another project did."""
        return any(e.project == project and e.origin != NOT_NAMED for e in self.entries)

    def with_entries(self, entries: Sequence[Entry]) -> "Request":
        """Return a request for other projects, under the same settings and constraints."""
        listed = (*self.for_other_kernels.values(), *entries)
        hashes = {project_of(entry): entry.hashes for entry in listed if entry.hashes}
        return replace(self, entries=entries, skipped=(), hashes=hashes | dict(self.hashes))

    def for_test(self, held: Sequence[Entry]) -> "Request":
        """Return the request for what the test needs, around the projects that are `held`."""
        there = set(map(project_of, held))
        wishes = [e for e in self.test.entries if not (e.is_locked and project_of(e) in there)]
        pinned = [e for e in self.test.pinned if project_of(e) not in there]
        request = self.with_entries([*pinned, *wishes])
        # Only the sources count here, and a project may be listed twice.
        sources = [replace(entry, is_locked=False) for entry in request.entries]
        pins = (entry.spec for entry in pinned if isinstance(entry.spec, Requirement))
        return replace(
            request,
            settings=RequirementsFile(Path(), sources).apply(self.settings, self.target.platform),
            entries=[*wishes, *held],
            pinned=pinned,
            constraints=[*self.constraints, *pins],
        )

    def notes(self) -> Iterator[str]:
        """Say which entries are not taken as they are written."""
        for entry in self.skipped:
            marker = entry.written_marker or entry.marker
            yield f"Skipping {label_of(entry)}: its marker is false here ({marker})."
        for entry in self.entries:
            if entry.editable:
                yield f"{label_of(entry)} is built as an ordinary wheel, not an editable one."
        yield from self.test.notes

    def hashes_of(self, entry: Entry) -> tuple[str, ...]:
        if isinstance(entry.spec, Path):
            return entry.hashes
        return self.hashes.get(canonicalize_name(entry.spec.name), ())

    def distinct_entries(self) -> list[Entry]:
        """One for each build: a project's lines and constraints are joined, if they can agree."""
        entries: list[Entry] = []
        positions: dict[object, list[int]] = {}
        for entry in self.entries:
            alike = positions.setdefault(_subject(entry.spec), [])
            for position in alike:
                earlier = entries[position]
                if joined := _joined(earlier.spec, entry.spec):
                    extras = earlier.extras | entry.extras
                    entries[position] = replace(earlier, spec=joined, extras=extras)
                    break
            else:
                alike.append(len(entries))
                entries.append(entry)
        for constraint in self.constraints:
            for position in positions.get(_subject(constraint), ()):
                if isinstance(spec := entries[position].spec, Requirement):
                    entries[position] = replace(entries[position], spec=_both(spec, constraint))
        return entries


def read_requests(
    specs: Iterable[str], paths: Iterable[Path], settings: Settings, *, own_locks: bool = False
) -> list[Request]:
    """A request for each of `settings.target`. Any slip is found here, before work starts.

    With `own_locks`, a lock that builder wrote stands for its wheelhouse, and names the target.
    """
    paths = list(paths)
    locks = read_own_locks(paths) if own_locks and settings.deps else {}
    settings = with_targets_of(locks.values(), settings)
    named = RequirementsFile(Path(), [parse_entry(text, Path(), COMMAND_LINE) for text in specs])
    files = [named, *read_files(paths, settings)]
    for file in files:
        file.with_dependencies = settings.deps
    read_constraints(settings.constraint)  # refuses what cannot be a constraint
    recipe_from_flags(settings)  # refuses a flag of the wrong form
    limits = [read_requirements(path) for path in settings.constraint]
    targets: dict[str, tuple[str, Target]] = {}
    for name in settings.target:
        target = load_target(name)
        if settings.with_debs and target.platform.root_needs_newer_cpu:
            raise UsageError(
                f"--with-debs is not for {target.name}: Debian's packages need ARMv7.",
                hint="Install the `apt install` line from the board's own archive.",
            )
        boards_for(settings.test_on, target.name, target.platform.machine)
        if targets.setdefault(target.name, (name, target))[1] != target:
            hint = "Rename one file, or give one --python of each series."
            raise UsageError(f"Two targets are named {target.name}.", hint=hint)
    if not targets:
        raise UsageError("No target is set.", hint="Name one with --target.")
    requests = []
    for name, target in targets.values():
        folder = settings.wheel_dir / target.name if len(targets) > 1 else settings.wheel_dir
        system = system_packages(target, settings, locks.get(target.name))
        own = settings.replace(target=(name,), wheel_dir=folder, system_package=system)
        taken = [lock.lock for lock in locks.values() if lock.target in targets]
        others = [file for file in files if file.path not in taken]
        request = _request(target, own, others, limits)
        requests.append(replace(request, files=paths, lock=locks.get(target.name)))
    return requests


def read_files(paths: Iterable[Path], settings: Settings) -> list[RequirementsFile]:
    """Read the files named with -r, with the extras and groups that `settings` chooses."""
    chosen = Selection.of(*(words_in(each) for each in (settings.extra, settings.group)))
    files = [read_requirements(path, chosen) for path in paths]
    _check_offered(chosen, files)
    return files


def system_packages(target: Target, settings: Settings, lock: Wheelhouse | None) -> tuple[str, ...]:
    """List what --system-package names, and what it named when the `lock` was made."""
    locked = (package.name for package in lock.system_packages) if lock else ()
    names = debian_names([*settings.system_package, *locked], "--system-package")
    if names and target.platform.python_archive:
        raise UsageError(
            f"--system-package is not for {target.name}: Debian's modules are for its own Python.",
            hint="Choose a target whose Debian has the Python that you need.",
        )
    return tuple(sorted(names))


def _upgrades(settings: Settings) -> dict[str, Requirement]:
    if (settings.upgrade or settings.upgrade_package) and not settings.deps:
        raise UsageError("Only a wheelhouse has a lock to upgrade.", hint="Add --deps.")
    upgrades: dict[str, Requirement] = {}
    for text in settings.upgrade_package:
        for part in [text] if parse_requirement(text) else words_in([text]):
            if not (wish := parse_requirement(part)) or wish.url or wish.extras or wish.marker:
                message = (
                    f"--upgrade-package takes NAME or NAME==VERSION, not {shown(text)!r:.100}."
                )
                raise UsageError(message)
            upgrades[canonicalize_name(wish.name)] = wish
    return upgrades


def _check_offered(chosen: Selection, files: Sequence[RequirementsFile]) -> None:
    for kind, names, offered in (
        ("extra", chosen.extras, {name for file in files for name in file.offered.extras}),
        ("group", chosen.groups, {name for file in files for name in file.offered.groups}),
    ):
        for name in sorted(names - offered):
            hint = f"{did_you_mean(name, offered)} They have: {', '.join(sorted(offered))}."
            if not offered:
                hint = f"--{kind} is for a pyproject.toml or a lock file that has such a table."
            message = f"The files named with -r have no {kind} {shown(name)!r}."
            raise UsageError(message, hint=hint.strip())


def _for_other_kernels(files: Sequence[RequirementsFile], platform: Platform) -> dict[str, Entry]:
    found: dict[str, Entry] = {}
    for file in files:
        for other in kernels_of(platform)[1:]:
            with suppress(UsageError):  # The file need not be meant for such a machine.
                for entry in file.for_target(other):
                    found.setdefault(project_of(entry), entry)
    for entry in (entry for file in files for entry in file.for_target(platform)):
        found.pop(project_of(entry), None)
    return {name: replace(e, spec=_without_marker(e.spec)) for name, e in found.items()}


def _request(
    target: Target,
    settings: Settings,
    files: Sequence[RequirementsFile],
    limits: Sequence[RequirementsFile],
) -> Request:
    platform = target.platform
    spare = _for_other_kernels(files, platform) if settings.deps else {}
    for file in (*files, *limits):
        settings = file.apply(settings, platform)
    unmarked = [replace(entry, marker=None, is_locked=False) for entry in spare.values()]
    settings = RequirementsFile(Path(), unmarked).apply(settings, platform)
    settings = settings.replace(
        prefer_binary=settings.prefer_binary or any(f.prefer_binary for f in (*files, *limits)),
        require_hashes=settings.require_hashes or any(file.require_hashes for file in files),
    )
    entries = [_with_url_hash(entry) for file in files for entry in file.for_target(platform)]
    entries = [
        replace(e, spec=looked_into(e.spec, settings)) if isinstance(e.spec, Requirement) else e
        for e in entries
    ]
    included = [e for file in files for e in file.constraint_entries if e.applies(platform)]
    limiting = [e for file in limits for e in (*file.requirements, *file.constraint_entries)]
    named = [entry for entry in entries if entry.origin == COMMAND_LINE]
    request = Request(
        target=target,
        settings=settings,
        entries=entries,
        skipped=[e for file in files for e in file.listed(platform) if not e.applies(platform)],
        constraints=RequirementsFile(Path(), [], included).constraints,
        hashes=RequirementsFile(Path(), entries, included + limiting).hashes(platform),
        overridden={name for file in files for name in file.overridden},
        upgrades=_upgrades(settings),
        for_other_kernels=spare,
        test=read_test_needs(named, files, settings, platform),
    )
    for entry in entries:
        is_folder = isinstance(entry.spec, Path) and entry.spec.is_dir()
        if is_folder and (entry.hashes or settings.require_hashes):
            raise UsageError(
                f"{entry.origin}: {entry.spec} is a folder, and so has no hash to check.",
                hint="Name an sdist of it, or build it in a run of its own.",
            )
        if settings.require_hashes and not request.hashes_of(entry):
            raise UsageError(
                f"{entry.origin}: {label_of(entry)} has no --hash, though hashes are required.",
                hint="Once one requirement has a hash, all need one.",
            )
    return request


def label_of(entry: Entry) -> str:
    """Return a folder's project, or else the spec without its marker and credentials."""
    if isinstance(entry.spec, Path) and entry.spec.is_dir():
        return project_of(entry)
    return shown(str(_without_marker(entry.spec)))


def project_of(entry: Entry) -> str:
    """Return the project's normalised name, or the best guess at it before a build."""
    return entry.project or expected_identity(entry.spec)[0]


def _without_marker(spec: Requirement | Path) -> Requirement | Path:
    if isinstance(spec, Requirement):
        spec = _copy(spec)
        spec.marker = None
    return spec


def _with_url_hash(entry: Entry) -> Entry:
    url = entry.spec.url if isinstance(entry.spec, Requirement) else None
    if not entry.hashes and (match := _HASH_IN_URL.search(url or "")):
        return replace(entry, hashes=(f"{match[1]}:{match[2].lower()}",))
    return entry


def _subject(spec: Requirement | Path) -> object:
    """The same for every spelling of one project, or of one file or folder."""
    if isinstance(spec, Requirement):
        return canonicalize_name(spec.name)
    status = spec.stat()
    return status.st_dev, status.st_ino


def _joined(first: Requirement | Path, second: Requirement | Path) -> Requirement | Path | None:
    """Two specs with one subject. Nothing where they are two releases, and so two builds."""
    if isinstance(first, Path) or isinstance(second, Path):
        return first
    releases = {each.url or pinned_version(each.specifier) for each in (first, second)} - {None}
    return _both(first, second) if len(releases) < 2 else None


def _both(first: Requirement, second: Requirement) -> Requirement:
    both = _copy(first)
    both.specifier = first.specifier & second.specifier
    both.url = first.url or second.url
    return both


def _copy(requirement: Requirement) -> Requirement:
    # Not copy.copy: it goes through text, which cannot hold both a URL and a specifier.
    twin = Requirement(requirement.name)
    twin.extras, twin.specifier = requirement.extras, requirement.specifier
    twin.url, twin.marker = requirement.url, requirement.marker
    return twin
