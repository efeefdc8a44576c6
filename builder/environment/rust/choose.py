"""Chooses crates for a source whose Cargo.lock is missing or out of date.

The host runs no cargo on a package's files. It takes the best release for each requirement, and
cargo then resolves among those alone, offline. So the record's crates pin the result.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import msgspec

from builder.environment.rust.manifests import CrateRequirement, features_of
from builder.environment.rust.versions import allows, order_of
from builder.errors import BuildFailure, Cause
from builder.platforms import Word
from builder.records.model import Crate
from builder.records.recipe import Sha256

_MOST_CRATES = 3000
_REQUESTS_AT_ONCE = 8


class _Needs(msgspec.Struct, frozen=True):
    name: str
    req: str
    features: tuple[str, ...] = ()
    optional: bool = False
    default_features: bool = True
    kind: str | None = None
    package: str | None = None


class CrateRelease(msgspec.Struct, frozen=True):
    """A line of a registry's index."""

    name: str
    vers: Word
    cksum: Sha256
    deps: tuple[_Needs, ...] = ()
    features: dict[str, tuple[str, ...]] = {}
    features2: dict[str, tuple[str, ...]] = {}
    yanked: bool = False
    rust_version: str | None = None


def choose_crates(
    wanted: Iterable[CrateRequirement],
    locked: Collection[Crate],
    releases_of: Callable[[str], Sequence[CrateRelease]],
    rust: str,
) -> list[Crate]:
    """List all that `wanted` leads to. Locked releases come first, then those that `rust` builds.

    A requirement that nothing satisfies is left for cargo to report, if it matters.
    """
    kept = {(crate.name, crate.version) for crate in locked}
    known: dict[str, Sequence[CrateRelease]] = {}
    chosen: dict[tuple[str, str], CrateRelease] = {}
    seen: set[CrateRequirement] = set()

    def merit(release: CrateRelease) -> tuple[object, ...]:
        builds = not release.rust_version or allows(f">={release.rust_version}", rust)
        return (release.name, release.vers) in kept, builds, order_of(release.vers)

    pending = set(wanted)
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        while pending:
            seen |= pending
            names = sorted({each.name for each in pending} - known.keys())
            known.update(zip(names, pool.map(releases_of, names), strict=True))
            more: set[CrateRequirement] = set()
            for dependency in pending:
                fitting = (
                    release
                    for release in known[dependency.name]
                    if not release.yanked or (release.name, release.vers) in kept
                    if allows(dependency.requirement, release.vers)
                )
                if best := max(fitting, key=merit, default=None):
                    chosen[best.name, best.vers] = best
            # cargo may meet a requirement with a release that was chosen for another one.
            for dependency in seen:
                for release in known[dependency.name]:
                    is_chosen = (release.name, release.vers) in chosen
                    if is_chosen and allows(dependency.requirement, release.vers):
                        more.update(_needed_by(release, dependency.features))
            if len(known) > _MOST_CRATES:
                raise BuildFailure(Cause.LIMIT, f"The source needs over {_MOST_CRATES} crates.")
            pending = more - seen
    new = (release for key, release in chosen.items() if key not in kept)
    crates = [*locked, *(Crate(name=r.name, version=r.vers, sha256=r.cksum) for r in new)]
    return sorted(crates, key=lambda crate: (crate.name, crate.version))


def _needed_by(release: CrateRelease, features: Iterable[str]) -> Iterator[CrateRequirement]:
    table, enabled = release.features | release.features2, list(features)
    for text in enabled:
        # `name/feature` also turns on a feature called `name`.
        implied = (*table.get(text, ()), text.partition("/")[0])
        enabled += [each for each in dict.fromkeys(implied) if each not in enabled]
    named = {text.removeprefix("dep:").rstrip("?") for text in enabled}
    for need in release.deps:
        if need.kind != "dev" and (not need.optional or need.name in named):
            own = {*need.features, *features_of(need.name, enabled)}
            own |= {"default"} if need.default_features else set()
            yield CrateRequirement(need.package or need.name, need.req, frozenset(own))
