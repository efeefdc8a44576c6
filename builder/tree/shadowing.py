"""Keeps a tree from shadowing one of Debian's distributions with a version that breaks it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.version import Version

from builder.errors import BuildFailure, Cause
from builder.index.metadata import Metadata
from builder.platforms import Platform
from builder.targets.debian.python_modules import SystemModules


@dataclass(frozen=True)
class Shadowing:
    """A version that the tree must not have."""

    project: str
    allowed: Requirement
    message: str

    def failure(self, conflict: BuildFailure) -> BuildFailure:
        """Explain the `conflict` that came of asking for an allowed version instead."""
        hint = (
            f"Ask for {self.allowed} (in a lock, too), "
            "or leave out --system-package and take those modules as wheels."
        )
        lines = [line for line in conflict.lines if not line.startswith("a constraint says")]
        return BuildFailure(Cause.UNRESOLVABLE, self.message, hint=hint, lines=lines)


def harmful_versions(
    chosen: Mapping[str, Version], system: SystemModules, platform: Platform
) -> Iterator[Shadowing]:
    """Check the `chosen` versions against what Debian's packages declare."""
    for limit in system.limits(platform):
        own = {each.name for each in limit.package.distributions}
        is_unused = own and own <= chosen.keys()
        version, allowed = chosen.get(name := limit.project), limit.requirement
        if version and not (is_unused or allowed.specifier.contains(version, prereleases=True)):
            message = (
                f"{name} {version} would shadow {system.describe(name)}, "
                f"and break {limit.package.name}: {limit.reason}."
            )
            yield Shadowing(name, allowed, message)
    # Whoever names a compiled package wants that build, and its plugins fit no other.
    for name, owner in system.owners.items():
        version, debians = chosen.get(name), system.distributions[name].version
        same = Requirement(f"{name}=={debians}")
        is_other = version and not same.specifier.contains(version, prereleases=True)
        if is_other and owner.name in system.named and owner.is_compiled:
            message = (
                f"{name} {version} would shadow {system.describe(name)}, "
                "whose compiled modules --system-package asks for."
            )
            yield Shadowing(name, same, message)


def present_in(system: SystemModules, platform: Platform) -> dict[str, Metadata]:
    """Describe Debian's distributions for a resolver. apt brings all that they need but extras."""
    markers = platform.markers() | {"extra": ""}

    def of_extras(found: Metadata) -> tuple[Requirement, ...]:
        wishes = found.requirements or ()
        return tuple(each for each in wishes if each.marker and not each.marker.evaluate(markers))

    return {
        n: replace(each, requirements=of_extras(each)) for n, each in system.distributions.items()
    }
