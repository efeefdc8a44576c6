"""The one resolver of run-time trees: for a run, a dry run and a farm.

Resolving never waits for a build: it goes by what each sdist is presumed to require. The sdists
that it chooses go to a schedule, and a wheel that says otherwise starts it again.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from builder.errors import BuildFailure, Cause
from builder.events import Emit, Noted, Progress
from builder.index.candidate import Candidate
from builder.index.metadata import BadMetadata, Metadata, metadata_of_wheel
from builder.index.pins import pinned_version
from builder.index.repositories import is_private
from builder.index.urls import url_of
from builder.pipeline.context import BuildContext
from builder.pipeline.debian_packages import system_modules
from builder.resolve.entries import Entry
from builder.resolve.requirements_file import read_constraints
from builder.resolve.resolved import Resolved
from builder.tree.buildable import Buildable, Lookup, Outcome, Schedule
from builder.tree.model import Node, Tree
from builder.tree.prediction import Evidence, Known, MetadataPredictor
from builder.tree.published import PublishedWheelCheck
from builder.tree.request import NOT_NAMED, Request, project_of
from builder.tree.resolution import Held, Resolution


def resolve_tree(
    request: Request,
    ctx: BuildContext,
    emit: Emit,
    schedule: Schedule | None = None,
    *,
    known: Known | None = None,
) -> Tree:
    """Choose a file for each project that a board needs, whichever kernel it runs.

    With no `schedule`, nothing is built. `known` gives the metadata of wheels that were built
    elsewhere. A project that cannot be had is a node with a failure, and does not stop the rest.
    """
    resolver = TreeResolver(ctx, emit, schedule or Lookup(), known)
    tree = resolver.tree
    tree.nodes |= resolver.gather(request, {})
    tree.roots = _roots(request, tree.nodes)
    tried: set[str] = set()
    while entries := [e for e in _for_other_kernels(tree, request) if project_of(e) not in tried]:
        tried.update(names := sorted(set(map(project_of, entries))))
        emit(Noted(f"Adding {', '.join(names)}, for boards with a 64-bit kernel."))
        for name, node in resolver.gather(request.with_entries(entries), {}).items():
            # The target itself does without these.
            if node.failure and not node.failure.cause.transient:
                emit(Noted(f"{name} is left out. {node.failure.message}"))
                tree.left_out[name] = node.failure
            else:
                tree.nodes[name] = node
    _name_the_lock(tree, request)
    return tree


def held_wheel(name: str, version: str | None, filename: str, cached: Path) -> Resolved:
    """Describe a wheel in the cache, for a resolution to keep."""
    candidate = Candidate(
        name=name, version=Version(version or "0"), filename=filename, url=url_of(cached)
    )
    return Resolved(candidate, cached)


class TreeResolver:
    """Resolves requests around the projects that its `tree` has already."""

    def __init__(
        self, ctx: BuildContext, emit: Emit, schedule: Schedule, known: Known | None = None
    ) -> None:
        self._ctx = ctx
        self._emit = emit
        self._schedule = schedule
        self._check = PublishedWheelCheck(ctx, emit, may_import=True)
        self._predictor = MetadataPredictor(ctx.finder, known)
        self._passed_over: dict[tuple[str, Version], str] = {}
        self._outcomes: dict[Buildable, Outcome] = {}
        self._remote: dict[Candidate, Buildable] = {}
        self._wanted: set[Buildable] = set()
        self._is_stale = False
        system = system_modules(ctx, emit)
        self.tree = Tree(ctx.target.platform, passed_over=self._passed_over, system=system)

    def gather(self, request: Request, held: Held) -> dict[str, Node]:
        """Resolve and build a request's projects, less the wheels that are `held`."""
        paths = (entry for entry in request.distinct_entries() if isinstance(entry.spec, Path))
        local = {Buildable.of(entry, request): project_of(entry) for entry in paths}
        resolution = Resolution(
            request,
            self._ctx.finder,
            self.tree.system,
            presume=self._predictor.presume,
            reject=self._reject,
            build=lambda candidate: self._build_at_once(self._buildable(candidate, request)),
            emit=self._emit,
        )
        self._wanted = set()
        self._want(local)
        while True:
            self._is_stale = False
            at_hand = self._resolve(resolution, local, held)
            sdists = (each for each in resolution.chosen if not each.candidate.is_wheel)
            chosen = {self._buildable(each.candidate, request, each.path): each for each in sdists}
            self._want([*local, *chosen, *self._without_wheels(resolution.unresolved)])
            while not self._is_stale and self._advance():
                pass
            if not self._is_stale:
                break
        published = (
            self._published(each, request) for each in resolution.wheels if each not in at_hand
        )
        built = (self._built(each, chosen.get(each)) for each in self._wanted)
        nodes = {node.name: node for node in (*published, *built)}
        explained = {self._outcomes[b].name for b in self._without_wheels(resolution.unresolved)}
        for name in resolution.unresolved.keys() - explained:
            nodes[name] = Node(name=name, failure=resolution.unresolved[name].own)
        return dict(sorted(nodes.items()))

    def _resolve(self, resolution: Resolution, local: Mapping[Buildable, str], held: Held) -> Held:
        """Run the resolution with what is known of the `local` projects. Return what it kept."""
        at_hand, declared = dict(held), list[Requirement]()
        provided = [*self.tree.nodes, *self.tree.left_out]
        for buildable, project in local.items():
            outcome = self._outcomes.get(buildable)
            if outcome and (wheel := outcome.wheel):
                cached = self._ctx.cache.path_of(wheel.sha256)
                kept = held_wheel(outcome.name, outcome.version, wheel.filename, cached)
                at_hand[kept] = buildable.extras
            else:
                provided.append(project)
                declared += (outcome and outcome.declared) or ()
        resolution.run(declared, at_hand, provided)
        return at_hand

    def _reject(self, candidate: Candidate, wheel: Path) -> str | None:
        if reason := self._check.reject(candidate, wheel):
            self._passed_over[candidate.name, candidate.version] = reason
        return reason

    def _buildable(
        self, candidate: Candidate, request: Request, sdist: Path | None = None
    ) -> Buildable:
        name = candidate.name
        new = Buildable(
            candidate,
            f"{name}=={candidate.version}" if candidate.version_known else name,
            request.hashes.get(name, ()),
            top_level=request.names(name),
            size=sdist.stat().st_size if sdist else 0,
        )
        # A repository is the same buildable before and after it has told its version.
        key = replace(candidate, version=Version("0"), version_known=False)
        return self._remote.setdefault(key, new)

    def _want(self, buildables: Collection[Buildable]) -> None:
        """Have these built, and no others."""
        for needless in self._wanted.difference(buildables):
            self._schedule.withdraw(needless)
        known = self._wanted | self._outcomes.keys()
        self._wanted = set(buildables)
        self._schedule.add([each for each in dict.fromkeys(buildables) if each not in known])

    def _without_wheels(self, unresolved: Collection[str]) -> Iterator[Buildable]:
        """Yield those that are not among the chosen, since they never told their version."""
        for buildable in self._wanted:
            outcome = self._outcomes.get(buildable)
            if outcome and outcome.name in unresolved and not outcome.wheel:
                yield buildable

    def _advance(self) -> bool:
        """Learn from the next builds that end. Return False if none is left."""
        done = len(self._wanted & self._outcomes.keys())
        self._emit(Progress("Building", done, len(self._wanted)))
        outcomes = self._schedule.advance()
        self._outcomes |= outcomes
        for buildable, outcome in outcomes.items():
            is_as_presumed = not outcome.record or self._predictor.confirm(outcome.record)
            self._is_stale |= isinstance(buildable.subject, Path) or not is_as_presumed
        return bool(outcomes)

    def _build_at_once(self, buildable: Buildable) -> Path:
        """Build a repository, or an archive at a URL, that tells its version only when built."""
        self._want([*self._wanted, buildable])
        while buildable not in self._outcomes:
            self._advance()
        outcome = self._outcomes[buildable]
        if not outcome.wheel:
            message = f"{outcome.name} tells its version only when it is built."
            raise outcome.failure or BuildFailure(Cause.UNRESOLVABLE, message)
        return self._ctx.cache.path_of(outcome.wheel.sha256)

    def _published(self, chosen: Resolved, request: Request) -> Node:
        candidate = chosen.candidate
        return Node(
            name=candidate.name,
            version=str(candidate.version),
            chosen=chosen,
            report=None if chosen in request.kept else self._check.report(candidate, chosen.path),
            metadata=self._metadata_of(chosen.path, candidate.name),
        )

    def _built(self, buildable: Buildable, chosen: Resolved | None) -> Node:
        outcome = self._outcomes[buildable]
        metadata = None
        evidence = Evidence.NONE if outcome.declared is None else Evidence.DECLARED
        if outcome.wheel:
            wheel = self._ctx.cache.path_of(outcome.wheel.sha256)
            metadata, evidence = self._metadata_of(wheel, outcome.name), Evidence.WHEEL
        elif chosen:
            metadata, evidence = self._predictor.predict(chosen.candidate, chosen.path)
        return Node(
            name=outcome.name,
            version=outcome.version,
            chosen=chosen,
            buildable=buildable,
            outcome=outcome,
            failure=outcome.failure,
            metadata=metadata,
            evidence=evidence,
        )

    def _metadata_of(self, wheel: Path, project: str) -> Metadata | None:
        with suppress(BadMetadata):
            return metadata_of_wheel(wheel, project, self._ctx.settings.max_members)
        return None


def _roots(request: Request, nodes: Mapping[str, Node]) -> dict[str, set[str]]:
    """Name the projects that were asked for. Only its build tells that of a folder."""
    built = {node.buildable.subject: name for name, node in nodes.items() if node.buildable}
    roots: dict[str, set[str]] = {}
    for entry in request.distinct_entries():
        extras = entry.extras if isinstance(entry.spec, Path) else entry.spec.extras | entry.extras
        roots.setdefault(built.get(entry.spec) or project_of(entry), set()).update(extras)
    return roots


def _name_the_lock(tree: Tree, request: Request) -> None:
    """Where a project fails because a lock has another version than is wanted, say that."""
    for entry in request.entries:
        node, pin = tree.nodes.get(entry.project or ""), entry.spec
        is_unresolved = node and node.failure and not node.buildable
        if not (node and is_unresolved and entry.is_locked and isinstance(pin, Requirement)):
            continue
        lock, version = entry.origin.partition(": ")[0], pinned_version(pin.specifier)
        for asker, wanted in _wishes_for(node.name, tree, request):
            if version and not wanted.contains(version, prereleases=True):
                own_hint = f"Add --upgrade-package {node.name}."
                failure = BuildFailure(
                    Cause.UNRESOLVABLE,
                    f"{lock} locks {node.name} at {version}, "
                    f"and {asker} asks for {node.name}{wanted}.",
                    hint=own_hint if request.lock else "Update the lock first.",
                )
                tree.nodes[node.name] = replace(node, failure=failure)


def _wishes_for(project: str, tree: Tree, request: Request) -> Iterator[tuple[str, SpecifierSet]]:
    """Yield each limit on a project's version that is not a lock's, and who sets it."""
    limits = (*request.constraints, *read_constraints(request.settings.constraint))
    wishes = [
        *((entry.origin, entry.spec) for entry in request.entries if not entry.is_locked),
        *((e.asker, e.requirement) for e in tree.edges() if e.asker not in request.locked),
        *(("a constraint", each) for each in limits),
    ]
    for asker, wish in wishes:
        if isinstance(wish, Requirement) and canonicalize_name(wish.name) == project:
            yield asker, wish.specifier


def _for_other_kernels(tree: Tree, request: Request) -> Iterator[Entry]:
    """Yield what is lacking only where a 32-bit system runs on a 64-bit kernel.

    A locked project gets nothing that its lock does not have.
    """
    for unmet in tree.unmet():
        edge = unmet.edge
        if not edge.machine or unmet.held or edge.project in request.provided:
            continue
        if edge.project in request.for_other_kernels:
            yield request.for_other_kernels[edge.project]
        elif edge.asker not in request.locked and not is_private(edge.requirement.url or ""):
            yield Entry(edge.requirement, NOT_NAMED)
