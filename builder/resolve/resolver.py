"""From requirements to wheels for the target."""

from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from resolvelib import BaseReporter, ResolutionImpossible, ResolutionTooDeep, Resolver

from builder.errors import BuildFailure, Cause
from builder.events import DirectoryCreated, Emit, Event, Warned, ignore
from builder.index.candidate import Candidate
from builder.index.finder import Finder
from builder.index.metadata import Metadata
from builder.index.repositories import is_private
from builder.index.urls import shown
from builder.resolve.conflicts import explain_conflict
from builder.resolve.distributions import Distributions, Revised
from builder.resolve.provider import Choice, Key, Need, Policy, Provider
from builder.resolve.resolved import Resolved

__all__ = ["Resolved", "resolve"]


def resolve(
    requirements: Sequence[Requirement],
    *,
    finder: Finder,
    build: Callable[[Candidate], Path],
    constraints: Sequence[Requirement] = (),
    installed: Sequence[Resolved] = (),
    present: Iterable[Metadata] = (),
    preferred: Mapping[str, Version] = {},
    as_of: datetime | None = None,
    provided: Container[str] = (),
    locked: Collection[str] = (),
    emit: Emit = ignore,
    prefer_binary: bool = True,
    no_binary: Collection[str] = (),
    hashes: Mapping[str, Collection[str]] = {},
    require_hashes: bool = False,
    reject: Callable[[Candidate, Path], str | None] | None = None,
    presume: Callable[[Candidate, Path], Metadata] | None = None,
    local_files: bool = True,
) -> list[Resolved]:
    """A wheel for each project needed, dependencies first.

    `build` makes a wheel of an sdist. `installed` are kept where they fit, `preferred` versions
    are tried first, and a project counts as satisfied if its normalised name is in `provided`.
    What `locked` projects require is not looked at. `present` are like `installed`, but have no
    wheel, and so are not in the result.

    Releases later than `as_of` are a last resort, oldest first. `hashes` has the
    `sha256:HEX` that each project's file may have. `reject` gives a reason to pass over a published
    wheel. Without `local_files`, the requirements, being a stranger's, may not name `file:` URLs.
    `build` and `reject` are called only on this thread.

    With `presume`, an sdist is not built: that gives its metadata, on any thread, and the result
    has the sdist in place of a wheel. A failure that lies with one project is a ProjectFailure.
    """

    def report(event: Event) -> None:
        if not isinstance(event, DirectoryCreated):  # pip's inner install is not verbose
            emit(event)

    if not local_files:
        _refuse_local_files(filter(finder.applies, requirements))
    fileless = {
        Candidate(name=each.name, version=each.version, filename="", url=""): each
        for each in present
    }
    policy = Policy(
        constraints=_by_project(filter(finder.applies, constraints)),
        installed={each.name: each for each in (*fileless, *(r.candidate for r in installed))},
        preferred={canonicalize_name(name): version for name, version in preferred.items()},
        provided=provided,
        locked=frozenset(map(canonicalize_name, locked)),
        as_of=as_of,
        prefer_binary=prefer_binary,
        no_binary=no_binary,
        hashes={canonicalize_name(name): allowed for name, allowed in hashes.items()},
        require_hashes=require_hashes,
    )
    distributions = Distributions(
        finder, build, installed, fileless, policy.hashes, reject, presume, report
    )
    provider = Provider(finder, distributions, policy, report)
    resolver: Resolver[Need, Choice, Key] = Resolver(provider, BaseReporter())
    roots = provider.roots(requirements)
    # Each revision settles one candidate for good, so this ends.
    while True:
        try:
            # resolvelib spends a round on seeing that it has finished.
            result = resolver.resolve(roots, max_rounds=finder.settings.max_rounds + 1)
            choices = result.mapping
            order = _install_order(choices, result.graph.iter_edges())
            candidates = (choices[name, ()].candidate for name in order)
            wheels = distributions.wheels([each for each in candidates if each not in fileless])
            break
        except Revised:
            continue
        except ResolutionImpossible as error:
            raise explain_conflict(error.causes, finder, provider, distributions, policy) from None
        except ResolutionTooDeep:
            raise BuildFailure(
                Cause.LIMIT,
                f"Resolving took more than {finder.settings.max_rounds} rounds.",
                hint="Narrow the choice with constraints, or raise --max-rounds.",
            ) from None
    for (name, extras), choice in choices.items():
        chosen = choice.candidate
        if not extras and chosen != policy.installed.get(name):
            finder.warn_about(chosen, emit, as_of=as_of)
        for extra in sorted(set(extras) - distributions.metadata(chosen).extras):
            emit(Warned("extra", f"{chosen} does not provide the extra '{extra}'."))
    return wheels


def _refuse_local_files(requirements: Iterable[Requirement]) -> None:
    for requirement in requirements:
        if is_private(requirement.url or ""):
            raise BuildFailure(
                Cause.UNRESOLVABLE,
                f"The package requires {shown(str(requirement))},"
                " a file on this machine or a host that takes your SSH key.",
                hint="A package cannot name local files. Offer it with --find-links instead.",
            )


def _by_project(requirements: Iterable[Requirement]) -> dict[str, list[Requirement]]:
    groups: dict[str, list[Requirement]] = {}
    for requirement in requirements:
        groups.setdefault(canonicalize_name(requirement.name), []).append(requirement)
    return groups


def _install_order(
    keys: Iterable[Key], edges: Iterable[tuple[Key | None, Key | None]]
) -> list[str]:
    """pip's: what needs nothing more, in reverse order of name, again and again."""
    waiting: dict[str, set[str]] = {name: set() for name, _ in keys}
    for parent, child in edges:
        if parent and child and parent[0] != child[0] and parent[0] in waiting:
            waiting[parent[0]].add(child[0])
    needed_by: dict[str, list[str]] = {}
    for name, needs in waiting.items():
        needs.difference_update([need for need in needs if need not in waiting])
        for need in needs:
            needed_by.setdefault(need, []).append(name)
    order: list[str] = []
    ready = {name for name, needs in waiting.items() if not needs}
    while waiting:
        batch, ready = sorted(ready or _a_cycle(waiting), reverse=True), set()
        order += batch
        for name in batch:
            del waiting[name]
        for name in batch:
            for other in filter(waiting.__contains__, needed_by.get(name, ())):
                waiting[other].remove(name)
                if not waiting[other]:
                    ready.add(other)
    return order


def _a_cycle(waiting: Mapping[str, set[str]]) -> list[str]:
    trail = [max(waiting)]
    while (name := max(waiting[trail[-1]])) not in trail:
        trail.append(name)
    return trail[trail.index(name) :]
