"""Why requirements cannot be met: who asked for what, and what stands in the way."""

from collections.abc import Iterable, Sequence

from builder.errors import BuildFailure, Cause
from builder.events import ignore
from builder.index.finder import Finder, combined_specifier
from builder.index.urls import shown
from builder.resolve.distributions import Distributions
from builder.resolve.failures import ProjectFailure
from builder.resolve.provider import Information, Policy, Provider

_MOST_LINES = 20


def explain_conflict(
    causes: Iterable[Information],
    finder: Finder,
    provider: Provider,
    distributions: Distributions,
    policy: Policy,
) -> BuildFailure:
    by_project: dict[str, list[Information]] = {}
    for cause in causes:
        by_project.setdefault(cause.requirement.key[0], []).append(cause)
    lines: list[str] = []
    problems: list[BuildFailure] = []
    for project, group in by_project.items():
        constraints = policy.constraints.get(project, ())
        asked = [
            *map(_who_asks, group),
            *(f"a constraint says {shown(str(c))}" for c in constraints),
        ]
        asked = list(dict.fromkeys(asked))
        unusable = [
            f"{candidate.filename} cannot be used: {reason}"
            for candidate, reason in distributions.problems(project).items()
        ]
        lines += _shortened(asked) + _shortened(unusable)
        problem = _unmet_alone(project, group, finder, provider, policy)
        if not problem and unusable:
            problem = _unresolvable(f"No usable file of {project} is left: {unusable[0]}.")
        problems.append(
            problem
            or _unresolvable(
                f"The requirements on {project} conflict: {'; '.join(_shortened(asked, 4))}.",
                hint="Loosen one of them, or choose another version of what asks for it.",
            )
        )
    first = problems[0]
    kind = first.cause if first.cause is Cause.HASH_MISMATCH else Cause.UNRESOLVABLE
    first.lines = tuple(lines)
    return ProjectFailure(next(iter(by_project)), first, kind)


def _unmet_alone(
    project: str, group: Sequence[Information], finder: Finder, provider: Provider, policy: Policy
) -> BuildFailure | None:
    """The explanation for a requirement that no file meets, whatever the others say."""
    if any(need.requirement.url or need.exactly for need, _ in group):
        return None
    for need, parent in group:
        specifier = combined_specifier([need.requirement])
        if not any(provider.published(project, specifier, ignore)):
            hashes = policy.hashes.get(project, ())
            why = finder.why_none(project, specifier, no_binary=policy.no_binary, hashes=hashes)
            asker = f", which {parent.candidate} requires" if parent else ""
            message = f"Cannot satisfy {need}{asker}. {why.message}"
            return BuildFailure(why.cause, message, hint=why.hint)
    return None


def _who_asks(cause: Information) -> str:
    need, parent = cause
    return f"{parent.candidate} requires {need}" if parent else f"{need} was requested"


def _shortened(lines: Sequence[str], most: int = _MOST_LINES) -> list[str]:
    return [*lines[:most], f"and {len(lines) - most} more"] if len(lines) > most else list(lines)


def _unresolvable(message: str, hint: str = "") -> BuildFailure:
    return BuildFailure(Cause.UNRESOLVABLE, message, hint=hint)
