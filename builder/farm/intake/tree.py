"""Resolve an application's run-time tree for a target. No package's code runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from builder.errors import BuildFailure, Cause
from builder.events import Event, Warned, ignore
from builder.farm.db import catalogue
from builder.farm.db.applications import Requirements
from builder.farm.db.database import Database
from builder.farm.db.schema import files
from builder.farm.intake.upstream import ProjectReleases, Upstream
from builder.farm.store.files import Store
from builder.farm.store.requires import as_text, stored_columns
from builder.index.candidate import Candidate
from builder.index.filenames import parse_requirement
from builder.index.metadata import Metadata, metadata_of_wheel
from builder.pipeline.context import BuildContext, open_context
from builder.resolve.failures import ProjectFailure
from builder.resolve.resolver import Resolved, resolve
from builder.settings import Settings
from builder.tree.prediction import MetadataPredictor
from builder.tree.published import PublishedWheelCheck


@dataclass(frozen=True)
class Member:
    """Describe one release in a tree."""

    candidate: Candidate
    page: ProjectReleases
    upstream_wheel: Mapping[str, object] | None
    """The columns of `upstream_wheels`, if it publishes a wheel that pip would take."""
    is_predicted: bool
    """Whether its requirements are still to be confirmed by a wheel of the farm's."""


@dataclass
class Tree:
    """Hold as much of a tree as can be had, and the reasons for the rest."""

    members: list[Member] = field(default_factory=list)
    failures: list[BuildFailure] = field(default_factory=list)
    warnings: list[Warned] = field(default_factory=list)


def resolve_tree(
    database: Database, store: Store, settings: Settings, wanted: Requirements
) -> Tree:
    """Choose a release of each project, for the first of `settings.target`."""
    # That piwheels has a wheel does not mean that the release publishes one.
    with open_context(settings.replace(no_extra_index=True)) as ctx:
        return _Resolution(database, store, ctx, wanted).run()


class _Resolution:
    def __init__(
        self, database: Database, store: Store, ctx: BuildContext, wanted: Requirements
    ) -> None:
        self._database, self._store, self._ctx, self._wanted = database, store, ctx, wanted
        self._check = PublishedWheelCheck(ctx, ignore)
        self._predictor = MetadataPredictor(ctx.finder)
        self._upstream = Upstream(ctx.settings, ctx.finder.fetcher)
        self._unfit: dict[tuple[str, Version], str] = {}
        self._predicted: set[Candidate] = set()
        self._tree = Tree()

    def run(self) -> Tree:
        for each in self._choose():
            candidate = each.candidate
            page = self._upstream.remembered_page(candidate.name, self._ctx.finder)
            if page.has_file(candidate):
                wheel = self._upstream_wheel(each)
                member = Member(candidate, page, wheel, candidate in self._predicted)
                self._tree.members.append(member)
            elif not candidate.is_wheel:
                self._tree.failures.append(_not_on_an_index(candidate))
        return self._tree

    def _choose(self) -> Sequence[Resolved]:
        """Resolve, setting aside each project that cannot be had."""
        wanted, set_aside = self._wanted, set(self._wanted.left_out)
        while True:
            try:
                return resolve(
                    list(map(Requirement, wanted.roots)),
                    finder=self._ctx.finder,
                    build=_refuse_to_build,
                    presume=self._requirements_of,
                    reject=self._reject,
                    constraints=list(map(Requirement, wanted.constraints)),
                    provided=set_aside,
                    locked=wanted.locked,
                    emit=self._listen,
                    prefer_binary=wanted.prefer_binary,
                    no_binary=self._ctx.settings.no_binary,
                    hashes=wanted.hashes,
                    require_hashes=wanted.require_hashes,
                )
            except ProjectFailure as failure:
                if failure.cause.transient or failure.project in set_aside:
                    raise
                set_aside.add(failure.project)
                self._tree.failures.append(failure)

    def _requirements_of(self, candidate: Candidate, sdist: Path) -> Metadata:
        """Read the farm's own wheel of an sdist, or else predict what that will require."""
        with self._database.read() as connection:
            target, column = self._ctx.target.name, files.c.requires_dist
            listed = catalogue.listed_files(connection, candidate.name, target, column)
        for file in reversed(listed):
            if Version(file.version) == candidate.version:
                lines = file.requires_dist
                if lines is None:
                    lines = (stored_columns(self._store, file.metadata_sha256) or {}).get(
                        column.name, ()
                    )
                needs = tuple(filter(None, map(parse_requirement, lines)))
                return Metadata(
                    candidate.name, candidate.version, file.requires_python, needs, frozenset()
                )
        self._predicted.add(candidate)
        return self._predictor.presume(candidate, sdist)

    def _reject(self, candidate: Candidate, wheel: Path) -> str | None:
        if reason := self._check.reject(candidate, wheel):
            self._unfit[candidate.name, candidate.version] = reason
        return reason

    def _upstream_wheel(self, chosen: Resolved) -> dict[str, object] | None:
        candidate = chosen.candidate
        if not candidate.is_wheel:
            unfit = self._unfit.get((candidate.name, candidate.version))
            return {"requires_dist": [], "apt_dependencies": [], "unfit": unfit} if unfit else None
        metadata = metadata_of_wheel(chosen.path, candidate.name, self._ctx.settings.max_members)
        return {
            "requires_dist": list(map(as_text, metadata.requirements or ())),
            "apt_dependencies": list(self._check.report(candidate, chosen.path).apt_dependencies),
            "unfit": None,
        }

    def _listen(self, event: Event) -> None:
        # What extras an sdist has is not known here.
        if isinstance(event, Warned) and event.kind != "extra":
            self._tree.warnings.append(event)


def _refuse_to_build(candidate: Candidate) -> Path:
    raise _not_on_an_index(candidate)


def _not_on_an_index(candidate: Candidate) -> BuildFailure:
    return BuildFailure(
        Cause.UNRESOLVABLE,
        f"{candidate.name} is required from a URL, and the farm builds releases from an index.",
        hint="The board's pip will build it. To avoid that, use `builder run --deps`.",
    )
