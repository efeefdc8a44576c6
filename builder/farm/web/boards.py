"""Say which boards, systems and Python a target is for."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from builder.errors import BuilderError
from builder.platforms import Platform
from builder.targets.definition import outline_of

_RELEASES = {"bullseye": 11, "bookworm": 12, "trixie": 13, "forky": 14}


class TargetFacts(NamedTuple):
    """Describe a target to a board's owner."""

    boards: str
    system: str
    suite: str
    platform: Platform


@lru_cache(maxsize=256)
def describe_target(name: str) -> TargetFacts | None:
    """Describe a target. Return nothing if this machine lacks its file."""
    try:
        target = outline_of(name)
    except BuilderError:
        return None
    platform, source = target.platform, target.sources[0]
    boards = platform.hardware.boards or f"{platform.machine} machines"
    if source.url is None and source.suite in _RELEASES:
        fits = {
            "Raspberry Pi OS": "Raspberry Pi" in boards,
            "Debian": not platform.root_needs_newer_cpu,
        }
        systems = " or ".join(filter(fits.get, fits))
        system = (
            f"{platform.hardware.bits}-bit {systems} {_RELEASES[source.suite]} ({source.suite})"
        )
    else:
        system = target.description or source.suite
    return TargetFacts(boards, system, source.suite, platform)


def better_targets(names: Sequence[str]) -> dict[str, str]:
    """Map each ARMv6 target to the one that a newer board with the same system should take."""
    known = {name: facts for name in names if (facts := describe_target(name))}

    def system(facts: TargetFacts) -> object:
        return facts.suite, facts.platform.architecture, facts.platform.python_series

    newer = {system(f): name for name, f in known.items() if not f.platform.root_needs_newer_cpu}
    return {
        name: newer[system(facts)]
        for name, facts in known.items()
        if facts.platform.root_needs_newer_cpu and system(facts) in newer
    }
