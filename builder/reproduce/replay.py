"""Builds what a pip log shows, as nearly as our targets and the indexes allow."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from builder.errors import BuildFailure, UsageError
from builder.events import Emit, Warned
from builder.index.finder import Finder
from builder.pipeline.context import open_context
from builder.pipeline.outputs import Result, open_log, write_outputs
from builder.pipeline.package import PackageBuilder
from builder.pipeline.tracker import open_tracker
from builder.piplog.reader import LoggedRequirement, LogSummary
from builder.records.journal import Journal
from builder.records.recipe import Recipe
from builder.settings import DEFAULT_TARGET, Settings
from builder.targets.definition import Target, all_targets, load_target


def replay(log: LogSummary, settings: Settings, on_event: Emit, *, choose_target: bool) -> Result:
    """Build the logged release. With no repair or shipped recipe, a logged failure recurs."""
    if log.version is None:
        raise UsageError(
            f"The log does not show which version of {log.package} was built.",
            hint=f"Run `builder run {log.package}` instead.",
        )
    try:
        spec = Requirement(f"{log.package}=={log.version}")
    except InvalidRequirement:
        raise UsageError(
            f"{log.package} {log.version} in the log is not a valid release."
        ) from None
    target = nearest_target(log) if choose_target else load_target(settings.target[0])
    name = target.name if choose_target else settings.target[0]
    settings = settings.replace(
        target=(name,), rebuild=True, no_repair=True, no_shipped_recipes=True
    )

    with open_context(settings) as ctx, open_log(ctx, on_event) as ours:
        warnings, journal = list(_target_warnings(log, target)), Journal(ours.emit)
        pins = tuple(_pin(each, ctx.finder, warnings) for each in log.build_requirements)
        # The date decides what the log leaves open, such as the setuptools of its machine.
        date = log.started.replace(tzinfo=UTC) if log.started else None
        recipe = Recipe(build_requires=pins, build_constraints=pins, build_requires_as_of=date)
        with open_tracker(ctx, journal) as tracker:
            for warning in warnings:
                journal(Warned("replay", warning))
            record = PackageBuilder(ctx, tracker).build(spec, journal, extra=recipe)
        return write_outputs(ctx, record, ours)


def nearest_target(log: LogSummary) -> Target:
    default = load_target(DEFAULT_TARGET)
    machine = log.machine or default.platform.machine
    minor = _minor(log.python or default.platform.python_series)

    def distance(target: Target) -> tuple[bool, bool, int, bool]:
        platform = target.platform
        return (
            platform.machine != machine,
            platform.machine != default.platform.machine,
            abs(_minor(platform.python_series) - minor),
            target != default,
        )

    return min(all_targets(), key=distance)


def file_differences(logged: Sequence[str], built: Sequence[str]) -> tuple[list[str], list[str]]:
    """The files that only the log lists, and those that only our wheel has."""

    def by_meaning(names: Sequence[str]) -> dict[str, str]:
        # The spelling of .dist-info and an extension's ABI tag follow from tools and target.
        neutral = re.compile(r"^[^/]+(?=\.(dist-info|data)/)|\.cpython-[\w-]+(?=\.so$)")
        return {neutral.sub("", name): name for name in names if not name.endswith("/")}

    theirs, ours = by_meaning(logged), by_meaning(built)
    return (
        [name for key, name in theirs.items() if key not in ours],
        [name for key, name in ours.items() if key not in theirs],
    )


def _minor(python: str) -> int:
    major, _, minor = python.partition(".")
    return int(minor) if major == "3" else 0


def _target_warnings(log: LogSummary, target: Target) -> Iterator[str]:
    platform = target.platform
    if log.python not in (None, platform.python_series):
        yield f"The log shows Python {log.python}, and {target.name} has {platform.python_series}."
    if log.machine not in (None, platform.machine):
        yield f"The log shows the machine {log.machine}, and {target.name} is {platform.machine}."


def _pin(logged: LoggedRequirement, finder: Finder, warnings: list[str]) -> str:
    """The logged version if it has a wheel for the target, else the nearest that has."""
    try:
        wanted = Version(logged.version)
        specifier = SpecifierSet(">=0.dev0" if wanted.is_prerelease else "")
        exact = finder.candidates(logged.name, SpecifierSet(f"=={wanted}"))
        if any(candidate.is_wheel for candidate in exact):
            return f"{logged.name}=={wanted}"
        wheels = {c.version for c in finder.candidates(logged.name, specifier) if c.is_wheel}
    except InvalidVersion:
        warnings.append(f"{logged.name} {logged.version} is not a valid version, so any will do.")
        return logged.name
    except BuildFailure:
        wheels = set()  # The build will meet the same fault, and record it.
    if not wheels:
        return f"{logged.name}=={wanted}"
    nearest = min(wheels, key=lambda version: _distance(version, wanted))
    warnings.append(f"{logged.name} {wanted} has no wheel for the target. Using {nearest}.")
    return f"{logged.name}=={nearest}"


def _distance(version: Version, wanted: Version) -> tuple[object, ...]:
    """The longest shared start of the numbers; then the next later version, before any earlier."""
    ours, theirs = ((*each.release, 0, 0, 0)[:4] for each in (version, wanted))
    unshared = next((4 - at for at in range(4) if ours[at] != theirs[at]), 0)
    return unshared, version < wanted, ours if version > wanted else tuple(-part for part in ours)
