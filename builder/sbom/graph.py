"""Which of a set of distributions depend on which."""

from collections import defaultdict
from collections.abc import Sequence

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from builder.sbom.distribution import Distribution


def applying_requirements(
    distributions: Sequence[Distribution],
) -> list[list[tuple[Requirement, list[int]]]]:
    """List each one's requirements that hold on its target, and the places of those that meet them.

    An extra counts if another of them asks for it.
    """
    places = defaultdict(list)
    for index, each in enumerate(distributions):
        places[each.name].append(index)

    def providers(user: Distribution, requirement: Requirement) -> list[int]:
        return [
            index
            for index in places[canonicalize_name(requirement.name)]
            if distributions[index].target in (user.target, None) or not user.target
            if requirement.specifier.contains(distributions[index].version, prereleases=True)
        ]

    found: list[dict[Requirement, list[int]]] = [{} for _ in distributions]
    pending = [(index, "") for index in range(len(distributions))]
    seen = set(pending)
    for index, extra in pending:
        user = distributions[index]
        for requirement in user.requirements:
            if _holds(requirement, user, extra):
                found[index][requirement] = met = providers(user, requirement)
                asked = {(other, name) for other in met for name in requirement.extras} - seen
                pending += sorted(asked)
                seen |= asked
    return [list(each.items()) for each in found]


def _holds(requirement: Requirement, user: Distribution, extra: str) -> bool:
    """Evaluate a marker for the target. With no target, only extras can be told."""
    if not requirement.marker:
        return True
    if not user.platform:
        return "extra" not in str(requirement.marker) or f'"{extra}"' in str(requirement.marker)
    try:
        return requirement.marker.evaluate(user.platform.markers() | {"extra": extra})
    except (UndefinedComparison, UndefinedEnvironmentName, ValueError):
        return False
