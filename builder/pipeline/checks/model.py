"""What a check is given, and what it gives. A wheel passes a check that finds no problem."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from builder.errors import BuildFailure, WarningKind
from builder.pipeline.checks.import_runner import Trial
from builder.pipeline.checks.published import Published
from builder.pipeline.outcomes import Run
from builder.platforms import Platform
from builder.recipes.diagnosis import Diagnosis
from builder.records.model import BuildWarning, Verdict
from builder.wheels.archive import WheelArchive
from builder.wheels.inspection import Inspection


@dataclass(frozen=True)
class OwnBuild:
    """What is known only of a wheel that we built."""

    run: Run
    published: Published | BuildFailure
    """The release's own wheel, or why it cannot be had for now."""
    source: Callable[[], Path]
    """Unpacks the sdist."""


@dataclass(frozen=True)
class Libraries:
    """What Debian has of the libraries that a wheel needs."""

    packages: frozenset[str] = frozenset()
    lacking: Mapping[str, bool] = field(default_factory=dict)
    """Those that it links to and no package has, and whether one has another version."""
    opens_unknown: bool = False


@dataclass(frozen=True)
class Subject:
    """A wheel, and all that was observed of it. A check changes nothing, and fetches nothing."""

    archive: WheelArchive
    inspection: Inspection
    platform: Platform
    libraries: Libraries = field(default_factory=Libraries)
    trial: Trial | None = None
    """How it imports with no other wheel beside it."""
    from_debian: Mapping[str, str] = field(default_factory=dict)
    """The Debian packages of modules that it then lacks."""
    build: OwnBuild | None = None


class Problem(NamedTuple):
    warning: BuildWarning
    findings: Sequence[Diagnosis] = ()
    """What a repair might use."""


def problem(
    kind: WarningKind,
    message: str,
    hint: str = "",
    *,
    is_broken: bool = False,
    findings: Sequence[Diagnosis] = (),
) -> Problem:
    verdict = Verdict.BROKEN if is_broken else Verdict.WARNING
    return Problem(BuildWarning(kind, message, verdict, hint=hint), findings)


def unchecked(what: str, failure: BuildFailure) -> BuildWarning:
    """Describe a check that an index or this machine kept from being made."""
    message, hint = f"{what} {failure.message}", failure.hint or "Try again."
    return BuildWarning(
        WarningKind.UNCHECKED, message, Verdict.UNCHECKED, hint=hint, cause=failure.cause
    )
