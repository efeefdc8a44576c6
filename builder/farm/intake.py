"""From what an operator names to jobs."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from builder.errors import BuilderError, BuildFailure, Cause, UsageError
from builder.farm.ledger import Ledger
from builder.farm.options import capture
from builder.farm.orders import Change, Order, place
from builder.farm.releases import Release
from builder.farm.upstream import PUBLISHES_A_WHEEL, REQUESTS_AT_ONCE, Upstream
from builder.index.finder import combined_specifier
from builder.index.pins import sole_version
from builder.index.search import may_have_hash
from builder.resolve.entries import Entry, RequirementsFile, located
from builder.resolve.requirements_file import read_constraints, read_requirements
from builder.resolve.spec import parse_spec
from builder.settings import Settings
from builder.targets.definition import Target, load_target
from builder.util.text import without_credentials


@dataclass(frozen=True)
class Terms:
    priority: int
    options: Mapping[str, object]
    if_needed: bool


@dataclass(frozen=True)
class _Wish:
    requirement: Requirement
    target: Target
    hashes: Sequence[str]


def parse_requirement(spec: str | Requirement | Path) -> Requirement:
    """A requirement that an index can satisfy, with its name normalised."""
    parsed = parse_spec(spec) if isinstance(spec, str) else spec
    if isinstance(parsed, Path) or parsed.url:
        raise UsageError(
            f"The farm builds releases from an index, and {without_credentials(str(spec))} is not.",
            hint="Put the sdist where workers can read it, and add NAME==VERSION --find-links DIR.",
        )
    parsed.name = canonicalize_name(parsed.name)
    return parsed


def read_names(specs: Sequence[str], files: Sequence[Path]) -> list[str]:
    """Projects. Versions in a file are ignored, so that any requirements file can be watched."""
    named = [parse_requirement(spec) for spec in specs]
    for requirement in named:
        if requirement.specifier:
            raise UsageError(
                f"{requirement} names releases, and a watch is for a whole project.",
                hint=f"Write {requirement.name} alone, with --latest, --since or --all.",
            )
    for path in files:
        named += map(_requirement_of, read_requirements(path).requirements)
    return list(dict.fromkeys(requirement.name for requirement in named))


def add(
    ledger: Ledger, settings: Settings, specs: Sequence[str], paths: Sequence[Path], terms: Terms
) -> Iterator[Change | BuilderError]:
    """Queue releases. One that cannot be found does not stop the others."""
    targets = [load_target(name) for name in settings.target]
    named = RequirementsFile(Path())
    for requirement in map(parse_requirement, specs):
        named.requirements.append(Entry(requirement, str(requirement), marker=requirement.marker))
    files = [named, *map(read_requirements, paths)]
    constraints = read_constraints(settings.constraint)
    given = settings
    wishes: dict[str, list[_Wish]] = {}
    for file in files:
        settings = file.apply(settings, *(target.platform for target in targets))
        constraints += file.constraints
        for target in targets:
            hashes = file.hashes(target.platform)
            for requirement in map(_requirement_of, file.for_target(target.platform)):
                wish = _Wish(requirement, target, hashes.get(requirement.name, ()))
                wishes.setdefault(requirement.name, []).append(wish)
    if not wishes:
        raise UsageError("Nothing to add: no requirement applies to the target.")
    # A file's --index-url and the like travel as flags do.
    changed = [n for n in Settings.__struct_fields__ if getattr(settings, n) != getattr(given, n)]
    terms = Terms(terms.priority, {**terms.options, **capture(settings, changed)}, terms.if_needed)
    with Upstream.open(settings) as upstream, ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        look_up = partial(_look_up, upstream, constraints, terms)
        for project, found in zip(wishes, pool.map(look_up, wishes.values()), strict=True):
            if orders := [each for each in found if isinstance(each, Order)]:
                with ledger.entry() as entry:
                    changes = place(entry, project, orders, by_operator=True)
                unchecked = "not looked up, as the index is unavailable"
                for change in changes:
                    is_blind = orders[0].release.origin is None and not change.note
                    yield change._replace(note=unchecked) if is_blind else change
            yield from {str(e): e for e in found if isinstance(e, BuilderError)}.values()


def _look_up(
    upstream: Upstream, constraints: Sequence[Requirement], terms: Terms, wishes: Sequence[_Wish]
) -> list[Order | BuilderError]:
    """What to do about each wish for one project."""
    project = wishes[0].requirement.name
    try:
        offer = upstream.offer(project, wishes[0].target.platform)
    except BuildFailure as failure:
        # An exact version needs no index to be queued, and its worker will wait for the index.
        return [
            Order(Release(version), wish.target.name, terms.priority, terms.options)
            if failure.cause.transient
            and not wish.hashes
            and (version := sole_version(wish.requirement.specifier))
            else failure
            for wish in wishes
        ]
    results: list[Order | BuilderError] = []
    for wish in wishes:
        platform = wish.target.platform
        binding = [
            constraint
            for constraint in constraints
            if canonicalize_name(constraint.name) == project
            and (not constraint.marker or constraint.marker.evaluate(platform.markers()))
        ]
        specifier = combined_specifier([wish.requirement, *binding])
        file = offer.best(specifier, platform, wheels=terms.if_needed)
        if file is None:
            results.append(upstream.why_none(wish.requirement, platform, binding))
        elif wish.hashes and not file.link.is_wheel and not may_have_hash(file.link, wish.hashes):
            message = f"{file.link.filename} has none of the hashes that the file allows."
            results.append(BuildFailure(Cause.HASH_MISMATCH, message, hint="Add the sdist's hash."))
        else:
            reason = PUBLISHES_A_WHEEL if file.link.is_wheel else None
            release = offer.releases[file.version]
            results.append(Order(release, wish.target.name, terms.priority, terms.options, reason))
    return results


def _requirement_of(entry: Entry) -> Requirement:
    with located(entry.origin):
        return parse_requirement(entry.spec)
