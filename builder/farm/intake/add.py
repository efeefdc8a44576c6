"""Turn the specs and requirements files that an operator names into jobs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from builder.errors import BuilderError, BuildFailure, Cause, UsageError
from builder.events import Warned
from builder.farm.db.releases import Release
from builder.farm.intake.options import changes
from builder.farm.intake.submit import PUBLISHED, Change, JobRequest, SdistConflict, submit
from builder.farm.intake.upstream import REQUESTS_AT_ONCE, Upstream
from builder.farm.jobstore import JobStore
from builder.index.addresses import default_index
from builder.index.finder import combined_specifier
from builder.index.pins import sole_version
from builder.index.search import may_have_hash
from builder.platforms import Platform
from builder.resolve.entries import Entry, located
from builder.resolve.requirements_file import RequirementsFile, read_constraints
from builder.resolve.spec import parse_spec
from builder.settings import Settings
from builder.targets.definition import Target, load_target
from builder.tree.request import read_files
from builder.util.url_secrets import without_secrets

News = Change | Warned | BuilderError
"""What an operator is told while jobs are added."""


@dataclass(frozen=True)
class JobOptions:
    """Hold what the command line says of every job that it adds."""

    priority: int
    options: Mapping[str, object]
    if_needed: bool


@dataclass(frozen=True)
class _Wanted:
    requirement: Requirement
    target: Target
    hashes: Sequence[str]


def parse_requirement(spec: str | Requirement | Path) -> Requirement:
    """Parse a requirement that an index can satisfy, and normalise its name."""
    parsed = parse_spec(spec) if isinstance(spec, str) else spec
    if isinstance(parsed, Path) or parsed.url:
        hint = "Put the sdist where workers can read it, and add NAME==VERSION --find-links DIR."
        if isinstance(parsed, Path) and parsed.is_dir():
            hint = "To queue what a folder requires, name its lock file or pyproject.toml with -r."
        raise UsageError(
            f"The farm builds releases from an index, and {without_secrets(str(spec))} is not.",
            hint=hint,
        )
    parsed.name = canonicalize_name(parsed.name)
    return parsed


def requirements_of(entries: Iterable[Entry]) -> Iterator[Requirement]:
    """Give each entry's requirement, except for those that are `left_out`."""
    for entry in entries:
        if not _is_left_out(entry):
            with located(entry.origin):
                yield parse_requirement(entry.spec)


def left_out(entries: Iterable[Entry]) -> list[str]:
    """Name the folders, URLs and repositories of a lock, whose dependencies it lists anyway."""
    return sorted({str(entry.project) for entry in entries if _is_left_out(entry)})


def left_out_warning(project: str) -> Warned:
    return Warned("left-out", f"{project} is left out: the farm builds only from an index.")


def with_locked_indexes(
    settings: Settings, entries: Iterable[Entry], platform: Platform
) -> Settings:
    """Tie a locked project to the lock's index if `index_url` is no mirror of that one.

    `builder run` would take the lock's URL. A job has no URL, only indexes.
    """
    elsewhere = [
        entry
        for entry in entries
        if entry.files and entry.index and entry.is_from_an_index
        if entry.index.rstrip("/") not in (default_index(), (settings.index_url or "").rstrip("/"))
    ]
    if not (settings.index_url and elsewhere):
        return settings
    with Upstream.open(settings) as upstream, ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        pages = pool.map(lambda entry: upstream.page(str(entry.project), platform), elsewhere)
        ties = [
            f"{entry.project}={entry.index}"
            for entry, page in zip(elsewhere, pages, strict=True)
            if not page.has_any(entry.files, entry.hashes)
        ]
    return settings.replace(package_index=(*ties, *settings.package_index))


def read_names(specs: Sequence[str], paths: Sequence[Path], settings: Settings) -> list[str]:
    """List the projects named. A file's versions are ignored, so that any file can be watched."""
    named = [parse_requirement(spec) for spec in specs]
    for requirement in named:
        if requirement.specifier:
            raise UsageError(
                f"{requirement} names releases, and a watch is for a whole project.",
                hint=f"Write {requirement.name} alone, with --latest, --since or --all.",
            )
    for file in read_files(paths, settings):
        listed = (
            e for name in settings.target for e in file.for_target(load_target(name).platform)
        )
        entries = listed if file.choose else file.requirements
        named += requirements_of(entries)
    return list(dict.fromkeys(requirement.name for requirement in named))


def add(
    jobstore: JobStore,
    settings: Settings,
    specs: Sequence[str],
    paths: Sequence[Path],
    options: JobOptions,
) -> Iterator[News]:
    """Queue releases. One that cannot be found does not stop the others."""
    targets = [load_target(name) for name in settings.target]
    named = RequirementsFile(Path())
    for requirement in map(parse_requirement, specs):
        named.requirements.append(Entry(requirement, str(requirement), marker=requirement.marker))
    files = [named, *read_files(paths, settings)]
    constraints = read_constraints(settings.constraint)
    given, omitted = settings, list[str]()
    wanted: dict[str, list[_Wanted]] = {}
    for file in files:
        settings = file.apply(settings, *(target.platform for target in targets))
        constraints += file.constraints
        for target in targets:
            hashes = file.hashes(target.platform)
            omitted += left_out(entries := file.for_target(target.platform))
            settings = with_locked_indexes(settings, entries, target.platform)
            for requirement in requirements_of(entries):
                item = _Wanted(requirement, target, hashes.get(requirement.name, ()))
                wanted.setdefault(requirement.name, []).append(item)
    yield from map(left_out_warning, dict.fromkeys(omitted))
    if not wanted:
        raise UsageError("Nothing to add: no requirement applies to the target.")
    options = replace(options, options={**options.options, **changes(given, settings)})
    with Upstream.open(settings) as upstream, ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        look_up = partial(_look_up, upstream, constraints, options)
        for project, found in zip(wanted, pool.map(look_up, wanted.values()), strict=True):
            if requests := [each for each in found if isinstance(each, JobRequest)]:
                yield from _submit(jobstore, project, requests)
            yield from {str(e): e for e in found if isinstance(e, BuilderError)}.values()


def _submit(jobstore: JobStore, project: str, requests: Sequence[JobRequest]) -> Sequence[News]:
    try:
        with jobstore.transaction() as transaction:
            submitted = submit(transaction, project, requests, by_operator=True)
    except SdistConflict as conflict:
        return [conflict]
    if requests[0].release.origin:
        return submitted
    unchecked = "not looked up, as the index is unavailable"
    return [change._replace(note=change.note or unchecked) for change in submitted]


def _look_up(
    upstream: Upstream,
    constraints: Sequence[Requirement],
    options: JobOptions,
    wanted: Sequence[_Wanted],
) -> list[JobRequest | BuilderError]:
    """Choose a release for each requirement on one project, or say why there is none."""
    project = wanted[0].requirement.name
    try:
        page = upstream.page(project, wanted[0].target.platform)
    except BuildFailure as failure:
        # An exact version needs no index to be queued, and its worker will wait for the index.
        return [
            JobRequest(Release(version), item.target.name, options.priority, options.options)
            if failure.cause.transient
            and not item.hashes
            and (version := sole_version(item.requirement.specifier))
            else failure
            for item in wanted
        ]
    results: list[JobRequest | BuilderError] = []
    for item in wanted:
        platform = item.target.platform
        binding = [
            constraint
            for constraint in constraints
            if canonicalize_name(constraint.name) == project
            and (not constraint.marker or constraint.marker.evaluate(platform.markers()))
        ]
        specifier = combined_specifier([item.requirement, *binding])
        file = page.best(specifier, platform, wheels=options.if_needed)
        if file is None:
            results.append(upstream.why_none(item.requirement, platform, binding))
        elif item.hashes and not file.link.is_wheel and not may_have_hash(file.link, item.hashes):
            message = f"{file.link.filename} has none of the hashes that the file allows."
            results.append(BuildFailure(Cause.HASH_MISMATCH, message, hint="Add the sdist's hash."))
        else:
            skip = PUBLISHED if file.link.is_wheel else None
            release, hashes = (
                page.releases[file.version],
                page.sdist_hashes(file.version, item.hashes),
            )
            target = item.target.name
            results.append(
                JobRequest(release, target, options.priority, options.options, skip, hashes)
            )
    return results


def _is_left_out(entry: Entry) -> bool:
    return entry.is_locked and not entry.is_from_an_index
