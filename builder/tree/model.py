"""An application's run-time tree, as the resolver gives it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from builder.errors import BuildFailure
from builder.index.metadata import Metadata
from builder.index.urls import shown
from builder.platforms import Platform
from builder.records.wheelhouse import SystemDistribution
from builder.resolve.graph import Edge, edges
from builder.resolve.resolved import Resolved
from builder.targets.debian.python_modules import SystemModules
from builder.tree.buildable import Buildable, Outcome
from builder.tree.prediction import Evidence
from builder.tree.published import Report
from builder.tree.shadowing import present_in


@dataclass(frozen=True, kw_only=True)
class Node:
    """One project of a tree: a published wheel, something to build, or a failure."""

    name: str
    version: str | None = None
    chosen: Resolved | None = None
    """The wheel or the sdist, if it came from an index or a URL."""
    report: Report | None = None
    """For a published wheel."""
    buildable: Buildable | None = None
    outcome: Outcome | None = None
    """What became of the `buildable`."""
    failure: BuildFailure | None = None
    """Why it could not be resolved or built."""
    metadata: Metadata | None = None
    evidence: Evidence = Evidence.WHEEL
    """Where the `metadata` is from."""


@dataclass(frozen=True)
class Unmet:
    """A requirement that no project of the tree satisfies."""

    edge: Edge
    held: Node | None
    """Another version of the project."""

    def __str__(self) -> str:
        edge = self.edge
        where = f" where the kernel says {edge.machine}" if edge.machine else ""
        held = f"holds {self.held.name} {self.held.version}" if self.held else "lacks it"
        return f"It requires {shown(str(edge.requirement)):.200}{where}; the wheelhouse {held}."


@dataclass
class Tree:
    """As much of a tree as can be had, and the reasons for the rest."""

    platform: Platform
    roots: dict[str, set[str]] = field(default_factory=dict)
    """The projects that were asked for, each with its extras."""
    nodes: dict[str, Node] = field(default_factory=dict)
    left_out: dict[str, BuildFailure] = field(default_factory=dict)
    """What only another kernel needs, and cannot be had."""
    passed_over: Mapping[tuple[str, Version], str] = field(default_factory=dict)
    """For each release with an unfit published wheel, the reason."""
    system: SystemModules = field(default_factory=SystemModules)

    @cached_property
    def _present(self) -> dict[str, Metadata]:
        return present_in(self.system, self.platform)

    @property
    def from_system(self) -> tuple[SystemDistribution, ...]:
        """List the projects that are required, and that Debian's packages have."""
        if not self._present:
            return ()
        wanted = {*self.roots, *(edge.project for edge in self.edges())} - self.nodes.keys()
        return tuple(
            SystemDistribution(name, str(found.version), self.system.owners[name].name)
            for name, found in sorted(self._present.items())
            if name in wanted
        )

    @property
    def failures(self) -> dict[str, BuildFailure]:
        return {name: node.failure for name, node in self.nodes.items() if node.failure}

    def edges(self) -> Iterator[Edge]:
        return edges(self.roots, self.platform, self._requirements_of)

    def unmet(self) -> Iterator[Unmet]:
        """Check every requirement, as `pip check` would under each kernel of the target."""
        for edge in self.edges():
            held, wanted = self.nodes.get(edge.project), edge.requirement.specifier
            debians = None if held else self._present.get(edge.project)
            if debians and wanted.contains(debians.version, prereleases=True):
                continue
            if not held or (held.version and not wanted.contains(held.version, prereleases=True)):
                yield Unmet(edge, held)

    def required_by_others(self) -> set[str]:
        """Name the projects that come with those which nothing requires."""
        required = {edge.project for edge in self.edges() if edge.project != edge.asker}
        tops = {name: extras for name, extras in self.roots.items() if name not in required}
        return {edge.project for edge in edges(tops, self.platform, self._requirements_of)} - {
            *tops
        }

    def unknown_extras(self) -> list[tuple[str, str]]:
        """List each project with an extra that is asked of it, and that its wheel does not have."""
        asked = [*self.roots.items(), *((e.project, e.requirement.extras) for e in self.edges())]
        unknown = set()
        for project, extras in asked:
            node = self.nodes.get(project)
            if node and node.metadata and node.evidence is Evidence.WHEEL:
                names = set(map(canonicalize_name, extras)) - node.metadata.extras
                unknown |= {(project, name) for name in names}
        return sorted(unknown)

    def _requirements_of(self, project: str) -> Sequence[Requirement]:
        node = self.nodes.get(project)
        if node and node.outcome and node.outcome.declared:
            return node.outcome.declared
        metadata = node.metadata if node else self._present.get(project)
        return (metadata and metadata.requirements) or ()
