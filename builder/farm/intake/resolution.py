"""Resolve applications as `builder run --deps` would, and queue what has to be built.

A package's code does not run, except that a published wheel with code for a newer CPU is imported
in the sandbox.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from packaging.requirements import Requirement
from packaging.version import Version

from builder.errors import BuilderError, BuildFailure, Cause, UsageError, WarningKind
from builder.events import Event, Warned
from builder.farm.db import catalogue
from builder.farm.db.database import Database, DatabaseUnavailable, Row
from builder.farm.db.schema import files
from builder.farm.intake import options
from builder.farm.intake.add import (
    left_out,
    parse_requirement,
    requirements_of,
    with_locked_indexes,
)
from builder.farm.intake.applications import Application, Requirements
from builder.farm.intake.upstream import ProjectReleases, Upstream
from builder.farm.store.wheels import as_text, warning_column
from builder.index import filenames
from builder.index.candidate import Candidate
from builder.index.metadata import Metadata
from builder.pipeline.context import BuildContext, open_context
from builder.records.model import BuildWarning
from builder.resolve.entries import Entry
from builder.resolve.requirements_file import read_constraints
from builder.resolve.resolved import Resolved
from builder.settings import Settings
from builder.tree.model import Node, Tree
from builder.tree.request import Request, read_requests
from builder.tree.resolve import resolve_tree
from builder.util.text import printable

log = logging.getLogger(__name__)

_NOT_FOR_JOBS = ("target", "wheel_dir", "prefer_binary", "require_hashes")


@dataclass(frozen=True)
class Choice:
    """Describe the file that was chosen of one project."""

    candidate: Candidate
    sha256: str
    page: ProjectReleases
    columns: Mapping[str, object]
    """Those of `application_releases`."""


@dataclass
class ResolvedTree:
    """Hold as much of a tree as can be had, and the reasons for the rest."""

    choices: list[Choice] = field(default_factory=list)
    failures: list[BuilderError] = field(default_factory=list)
    warnings: list[Warned] = field(default_factory=list)
    indexes: list[str] = field(default_factory=list)
    wheels_read: set[str] = field(default_factory=set)
    """The hashes of the farm's wheels whose requirements it went by."""

    @property
    def is_transient(self) -> bool:
        return any(failure.exit_status == Cause.HOST.exit_status for failure in self.failures)


def read_applications(
    specs: Sequence[str],
    paths: Sequence[Path],
    settings: Settings,
    priority: int,
    flags: Mapping[str, object],
    schedule: str | None = None,
) -> list[tuple[Application, Settings]]:
    """Read specs and files as one application, for each target, with the settings to resolve it."""
    named = [parse_requirement(spec) for spec in specs]
    # With its folder, since every project calls its lock file the same.
    shown = (f"-r {Path(*path.resolve().parts[-2:])}" for path in paths)
    parts = [*(f"--extra {n}" for n in settings.extra), *(f"--group {n}" for n in settings.group)]
    label = printable(" ".join([*map(str, named), *shown, *parts]))
    sources = [*(each.name for each in named), *(str(path.resolve()) for path in paths)]
    found, settings = [], settings.replace(deps=True)
    for request in read_requests(specs, paths, settings):
        if not (wanted := _to_store(request)).roots:
            continue
        entries = [*request.entries, *request.for_other_kernels.values()]
        own = with_locked_indexes(request.settings, entries, request.target.platform)
        from_files = options.changes(settings, own)
        kept = {**flags, **{k: v for k, v in from_files.items() if k not in _NOT_FOR_JOBS}}
        target = request.target.name
        found.append((Application(label, sources, target, wanted, priority, kept, schedule), own))
    if not found:
        raise UsageError("Nothing to add: no requirement applies to the target.")
    return found


def resolve(database: Database, application: Row, settings: Settings) -> ResolvedTree:
    """Resolve a row of `applications`. Only an outage of the database is raised."""
    try:
        return _resolve(database, application, settings)
    except DatabaseUnavailable:
        raise
    except BuilderError as error:
        return ResolvedTree(failures=[error])
    except OSError as error:
        return ResolvedTree(failures=[BuildFailure.from_os_error(error)])
    except Exception as error:
        log.exception("A fault in builder itself.")
        message = f"A fault in builder itself: {type(error).__name__}."
        return ResolvedTree(failures=[BuildFailure(Cause.HOST, message)])


def _resolve(database: Database, application: Row, settings: Settings) -> ResolvedTree:
    resolution, target = ResolvedTree(), application.target
    wanted = msgspec.convert(application.requirements, Requirements)

    def farm_wheel(project: str, version: Version) -> Row | None:
        with database.read() as connection:
            listed = catalogue.listed_files(connection, project, target, files.c.requires_dist)
        return next((file for file in listed[::-1] if Version(file.version) == version), None)

    def known(candidate: Candidate) -> Metadata | None:
        if (file := farm_wheel(candidate.name, candidate.version)) is None:
            return None
        resolution.wheels_read.add(file.sha256)
        if file.requires_dist is None:
            return None
        needs = tuple(filter(None, map(filenames.parse_requirement, file.requires_dist)))
        return Metadata(candidate.name, candidate.version, file.requires_python, needs, frozenset())

    def listen(event: Event) -> None:
        if isinstance(event, Warned) and event not in resolution.warnings:
            resolution.warnings.append(event)

    settings = options.for_job(settings, application.options, target).replace(
        # That piwheels has a wheel does not mean that the release publishes one.
        no_extra_index=True,
        prefer_binary=wanted.prefer_binary,
        require_hashes=wanted.require_hashes,
    )
    if application.automatic:
        project, _, version = wanted.roots[0].partition("==")
        if farm_wheel(project, Version(version)):  # its page offers that, and no published one
            settings = settings.replace(no_binary=(*settings.no_binary, project))
    with open_context(settings) as ctx:
        tree = resolve_tree(_request(wanted, ctx), ctx, listen, known=known)
        upstream = Upstream(ctx.finder.settings, ctx.fetcher)
        resolution.indexes = upstream.places
        resolution.failures += tree.failures.values()
        unmet = _unmet(tree, wanted)
        for node in tree.nodes.values():
            if node.failure:
                continue
            page = upstream.remembered_page(node.name, ctx.finder)
            if node.chosen and page.link_of(node.chosen.candidate):
                resolution.choices.append(_choice(node, node.chosen, page, unmet))
            else:
                resolution.failures.append(_not_on_an_index(node.name))
    return resolution


def _to_store(request: Request) -> Requirements:
    settings, spare = request.settings, list(request.for_other_kernels.values())
    constraints = [*request.constraints, *read_constraints(settings.constraint)]
    hashes = request.with_entries(request.entries).hashes
    return Requirements(
        roots=list(map(as_text, requirements_of(request.entries))),
        for_other_kernels=list(
            map(as_text, requirements_of(entry for entry in spare if entry.is_from_an_index))
        ),
        constraints=list(map(as_text, constraints)),
        hashes={name: list(allowed) for name, allowed in hashes.items()},
        locked=sorted(request.locked),
        left_out=left_out([*request.entries, *spare]),
        prefer_binary=settings.prefer_binary,
        require_hashes=settings.require_hashes,
    )


def _request(wanted: Requirements, ctx: BuildContext) -> Request:
    def entries(lines: Sequence[str]) -> Iterator[Entry]:
        for spec in map(Requirement, lines):
            yield Entry(spec, "the application", is_locked=spec.name in wanted.locked)

    return Request(
        ctx.target,
        ctx.settings,
        list(entries(wanted.roots)),
        constraints=list(map(Requirement, wanted.constraints)),
        hashes={name: tuple(allowed) for name, allowed in wanted.hashes.items()},
        for_other_kernels={str(e.project): e for e in entries(wanted.for_other_kernels)},
        provided=wanted.left_out,
    )


def _unmet(tree: Tree, wanted: Requirements) -> dict[str, list[BuildWarning]]:
    """Find, by project, what a lock overrides, and what only another kernel needs in vain."""
    found: dict[str, list[BuildWarning]] = {}
    for unmet in tree.unmet():
        if (edge := unmet.edge).project not in wanted.left_out:
            where = f" where the kernel says {edge.machine}" if edge.machine else ""
            message = f"It requires {as_text(edge.requirement)}{where}, which is not installed."
            found.setdefault(edge.asker, []).append(BuildWarning(WarningKind.UNMET, message))
    return found


def _choice(
    node: Node, chosen: Resolved, page: ProjectReleases, unmet: Mapping[str, Sequence[BuildWarning]]
) -> Choice:
    candidate, report = chosen.candidate, node.report
    index_url, find_links = page.place_of(candidate) if report else (None, None)
    columns = {
        "is_published": candidate.is_wheel,
        "apt_dependencies": list(report.apt_dependencies) if report else [],
        "warnings": warning_column(
            [*(report.warnings if report else ()), *unmet.get(node.name, ())]
        ),
        "index_url": index_url,
        "find_links": find_links,
    }
    return Choice(candidate, chosen.path.name, page, columns)


def _not_on_an_index(project: str) -> BuildFailure:
    return BuildFailure(
        Cause.UNRESOLVABLE,
        f"{project} is required from a URL, and the farm takes releases only from an index.",
        hint="Make a wheelhouse instead, with `builder run --deps`.",
    )
