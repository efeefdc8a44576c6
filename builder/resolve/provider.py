"""Python packaging, as resolvelib wants it put."""

import math
import threading
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, partial
from itertools import filterfalse
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version
from resolvelib import AbstractProvider
from resolvelib.structs import Matches, RequirementInformation

from builder.errors import BuildFailure, Cause
from builder.events import Collecting, Emit
from builder.index.background import Job
from builder.index.candidate import Candidate
from builder.index.finder import Finder, combined_specifier
from builder.index.pins import is_exact
from builder.index.repositories import is_repository, parse_repository
from builder.index.urls import anonymous, is_local, shown
from builder.resolve.distributions import Distributions
from builder.resolve.failures import concerning

Key = tuple[str, tuple[str, ...]]
"""A project and some extras. With extras it is a node of its own, tied to the plain one."""

_SEARCHES_AT_ONCE = 16
_ANYTHING = 0b1111


@dataclass(frozen=True, eq=False)
class Need:
    """A requirement whose marker holds."""

    key: Key
    requirement: Requirement
    chain: str | None = None
    """Who asks, as pip has it: `b>=1->a`."""
    exactly: Candidate | None = None

    @cached_property
    def looseness(self) -> int:
        """From the highest bit: whether it lacks a URL, an exact version, a cap, and any bound."""
        specifier = self.requirement.specifier
        is_capped = any(clause.operator in ("<", "<=", "~=", "==") for clause in specifier)
        lacks = not specifier, not is_capped, not is_exact(specifier), not self.requirement.url
        return sum(each << bit for bit, each in enumerate(lacks))

    @cached_property
    def text(self) -> str:
        return str(self.requirement)

    def __str__(self) -> str:
        requirement = self.requirement
        extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
        wanted = f" @ {shown(requirement.url)}" if requirement.url else requirement.specifier
        return f"{requirement.name}{extras}{wanted}"


@dataclass(frozen=True)
class Choice:
    key: Key
    candidate: Candidate
    reason: Need = field(compare=False)
    verdicts: dict[Need, bool] = field(default_factory=dict, compare=False, repr=False)
    """Whether it meets each need, which resolvelib asks anew in every round."""


@dataclass(frozen=True, kw_only=True)
class Policy:
    """What the caller of `resolve` said, by normalised name."""

    constraints: Mapping[str, Sequence[Requirement]]
    installed: Mapping[str, Candidate]
    preferred: Mapping[str, Version]
    provided: Container[str]
    locked: Collection[str]
    as_of: datetime | None
    prefer_binary: bool
    no_binary: Collection[str]
    hashes: Mapping[str, Collection[str]]
    require_hashes: bool


Information = RequirementInformation[Need, Choice]


class Provider(AbstractProvider[Need, Choice, Key]):
    def __init__(
        self, finder: Finder, distributions: Distributions, policy: Policy, emit: Emit
    ) -> None:
        self._finder = finder
        self._distributions = distributions
        self._policy = policy
        self._emit = emit
        self._slots = threading.Semaphore(_SEARCHES_AT_ONCE)
        self._prefetches: dict[str, Job[None]] = {}
        self._direct: dict[tuple[str, str], Candidate] = {}
        self._asked: dict[str, int] = {}

    def roots(self, requirements: Iterable[Requirement]) -> list[Need]:
        needs = self._needs(filter(self._finder.applies, requirements), None)
        for need in needs:
            self._asked.setdefault(need.key[0], len(self._asked))
        return needs

    def identify(self, requirement_or_candidate: Need | Choice) -> Key:
        return requirement_or_candidate.key

    def narrow_requirement_selection(
        self,
        identifiers: Iterable[Key],
        resolutions: Mapping[Key, Choice],
        candidates: Mapping[Key, Iterator[Choice]],
        information: Mapping[Key, Iterator[Information]],
        backtrack_causes: Sequence[Information],
    ) -> list[Key]:
        """Choose in pip's order, but for builds: they wait until the wheels have had their say.

        `get_preference` is asked about each waiting project in each round, which is far slower.
        """
        blamed = {cause.requirement.key for cause in backtrack_causes}
        blamed |= {cause.parent.key for cause in backtrack_causes if cause.parent}

        def urgency(key: Key) -> tuple[object, ...]:
            looseness = _ANYTHING
            for each in information[key]:
                looseness &= each.requirement.looseness
            asked = self._asked.get(key[0], math.inf)
            return key not in blamed, looseness >> 1, asked, looseness, key

        def needs_build(key: Key) -> bool:
            best = next(candidates[key], None)
            return bool(best and self._distributions.needs_build(best.candidate))

        in_order = sorted(identifiers, key=urgency)
        return [next(filterfalse(needs_build, in_order), in_order[0])]

    def get_preference(self, identifier: Key, *arguments: Any, **keywords: Any) -> Key:
        """Not asked, since the selection is narrowed to one."""
        return identifier

    def find_matches(
        self,
        identifier: Key,
        requirements: Mapping[Key, Iterator[Need]],
        incompatibilities: Mapping[Key, Iterator[Choice]],
    ) -> Matches[Choice]:
        needs = list(requirements[identifier])
        if not needs:
            return []
        if identifier[1]:
            needs += requirements.get((identifier[0], ()), ())
        failed = {choice.candidate.version for choice in incompatibilities[identifier]}

        def choices() -> Iterator[Choice]:
            with concerning(identifier[0]):
                yield from self._choices(identifier, needs, set(failed))

        return choices

    def is_satisfied_by(self, requirement: Need, candidate: Choice) -> bool:
        verdict = candidate.verdicts.get(requirement)
        if verdict is None:
            exactly, chosen = requirement.exactly, candidate.candidate
            verdict = exactly == chosen if exactly else _satisfies(requirement.requirement, chosen)
            candidate.verdicts[requirement] = verdict
        return verdict

    def get_dependencies(self, candidate: Choice) -> Iterator[Need]:
        with concerning(candidate.key[0]):
            yield from self._dependencies(candidate)

    def _dependencies(self, candidate: Choice) -> Iterator[Need]:
        (name, extras), chosen, reason = candidate.key, candidate.candidate, candidate.reason
        chain = f"{reason}->{reason.chain}" if reason.chain else str(reason)
        if extras:
            # First, so that a clash with the plain project costs no build.
            yield Need((name, ()), Requirement(f"{name}=={chosen.version}"), chain, chosen)
        applies = self._finder.applies
        requirements = self._distributions.metadata(chosen).requirements or ()
        if name in self._policy.locked:
            # A lock lists its dependencies, but not those of an extra that something else asks for.
            requirements = tuple(r for r in requirements if extras and not applies(r))
        if extras:
            wanted = (r for r in requirements if any(applies(r, extra) for extra in extras))
            yield from self._needs((r for r in wanted if not applies(r)), chain)
        else:
            needs = self._needs(filter(applies, requirements), chain)
            # resolvelib cannot take a pin that requires itself.
            yield from (n for n in needs if n.key != candidate.key)

    def published(self, project: str, specifier: SpecifierSet, emit: Emit) -> Iterator[Candidate]:
        """Yield the files that fit, best first. A preferred version comes first even if yanked."""
        policy = self._policy
        specifiers = [specifier]
        if (version := policy.preferred.get(project)) and specifier.contains(version, True):
            specifiers.insert(0, specifier & f"=={version}")
        for each in specifiers:
            yield from self._finder.candidates(
                project,
                each,
                prefer_binary=policy.prefer_binary,
                no_binary=policy.no_binary,
                as_of=policy.as_of,
                hashes=policy.hashes.get(project, ()),
                emit=emit,
            )

    def _needs(self, requirements: Iterable[Requirement], chain: str | None) -> list[Need]:
        needs = []
        by_project: dict[str, list[Requirement]] = {}
        for requirement in requirements:
            project: str = canonicalize_name(requirement.name)
            if project in self._policy.provided:
                continue
            if chain and requirement.url and self._has_its_source(project, requirement.url):
                requirement = Requirement(f"{project}[{','.join(requirement.extras)}]")
            by_project.setdefault(project, []).append(requirement)
            needs.append(Need((project, ()), requirement, chain))
            if extras := tuple(sorted(set(map(canonicalize_name, requirement.extras)))):
                needs.append(Need((project, extras), requirement, chain))
        for project, wanted in by_project.items():
            self._prefetch(project, [*wanted, *self._policy.constraints.get(project, ())])
        return needs

    def _has_its_source(self, project: str, url: str) -> bool:
        """Tell whether a lock or a local build stands for the URL in some wheel's metadata."""
        policy = self._policy
        return project in policy.locked or (project in policy.installed and is_local(url))

    def _prefetch(self, project: str, wanted: Sequence[Requirement]) -> None:
        """Have a new project's pages and likeliest file on their way before the resolver asks."""
        installed = self._policy.installed.get(project)
        is_settled = installed and all(_satisfies(each, installed) for each in wanted)
        if project in self._prefetches or is_settled or any(each.url for each in wanted):
            return

        def start(specifier: SpecifierSet, emit: Emit) -> None:
            if likeliest := next(self.published(project, specifier, emit), None):
                self._distributions.begin(likeliest)

        self._prefetches[project] = Job(partial(start, combined_specifier(wanted)), self._slots)

    def _choices(self, key: Key, needs: Sequence[Need], tried: set[Version]) -> Iterator[Choice]:
        """The best usable file of each release that every need accepts."""
        is_new, is_usable = self._distributions.is_new, self._distributions.is_usable
        for candidate in self._candidates(key[0], needs):
            if candidate.version in tried:
                continue
            # With extras, looking is left to the plain project, which may rule the version out.
            if is_new(candidate) and not key[1]:
                self._emit(Collecting(str(needs[0]), needs[0].chain))
            if (is_new(candidate) and key[1]) or is_usable(candidate):
                yield Choice(key, candidate, needs[0])
                if not is_new(candidate) and is_usable(candidate):
                    tried.add(candidate.version)

    def _candidates(self, project: str, needs: Sequence[Need]) -> Iterator[Candidate]:
        constraints = self._policy.constraints.get(project, ())
        # Without repeats: a whole tree may ask the same of one project.
        wanted = [*{need.text: need.requirement for need in needs}.values(), *constraints]
        exact = {need.exactly for need in needs if need.exactly}

        def fits(candidate: Candidate) -> bool:
            return exact <= {candidate} and all(_satisfies(each, candidate) for each in wanted)

        installed = self._policy.installed.get(project)
        if installed and fits(installed):
            yield installed
        elif self._policy.require_hashes and not self._policy.hashes.get(project):
            asker = f", which {needs[0].chain} requires," if needs[0].chain else ""
            raise BuildFailure(
                Cause.HASH_MISMATCH,
                f"{needs[0]}{asker} has no --hash, though hashes are required.",
                hint="Once one requirement has a hash, all need one, and so do their dependencies.",
            )
        if exact:
            yield from filter(fits, exact)
        elif url := next((each.url for each in wanted if each.url), None):
            yield from filter(fits, [self._at_url(project, url, needs[0])])
        else:
            if prefetch := self._prefetches.get(project):
                prefetch.result(self._emit)
            yield from self.published(project, combined_specifier(wanted), self._emit)

    def _at_url(self, project: str, url: str, need: Need) -> Candidate:
        if (project, url) not in self._direct:
            candidate = self._finder.direct(project, url)
            if not candidate.version_known:
                self._emit(Collecting(str(need), need.chain))
                candidate = self._distributions.with_version(candidate)
            self._direct[project, url] = candidate
        return self._direct[project, url]


def _satisfies(requirement: Requirement, candidate: Candidate) -> bool:
    if requirement.url and is_repository(requirement.url):
        with suppress(ValueError):
            return str(parse_repository(requirement.url)) == candidate.url
    if requirement.url:
        return anonymous(requirement.url).partition("#")[0] == candidate.url
    return requirement.specifier.contains(candidate.version, prereleases=True)
