"""What stages report. The log, the terminal and the record each make their own text of it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from typing import dataclass_transform

from builder.errors import BuildFailure


@dataclass_transform(frozen_default=True)
class Event:
    """Subclasses are frozen dataclasses. No URL in an event has credentials."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, repr=False, eq=False)(cls)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"


Emit = Callable[[Event], None]


def ignore(event: Event) -> None:
    """The subscriber for work that nobody watches."""


class Phase(StrEnum):
    FIND = "find"
    FETCH = "fetch"
    PREPARE_TARGET = "prepare-target"
    BUILD_DEPENDENCIES = "build-dependencies"
    GET_REQUIRES = "get-requires"
    BACKEND_DEPENDENCIES = "backend-dependencies"
    METADATA = "metadata"
    BUILD = "build"
    FINISH = "finish"


class PhaseStarted(Event):
    phase: Phase
    package: str


class PhaseFinished(Event):
    phase: Phase
    package: str
    succeeded: bool


@contextmanager
def phase(emit: Emit, name: Phase, package: str) -> Iterator[None]:
    emit(PhaseStarted(name, package))
    try:
        yield
    except BaseException:
        emit(PhaseFinished(name, package, succeeded=False))
        raise
    emit(PhaseFinished(name, package, succeeded=True))


class Progress(Event):
    """How far a long step is. Only a terminal shows it."""

    step: str
    done: int = 0
    total: int | None = None


class Noted(Event):
    """Something that the user should know, and that casts no doubt on the wheel."""

    message: str


class Warned(Event):
    kind: str
    message: str


class Nested(Event):
    """An event of the build of another package, which this build needs."""

    event: Event


# Finding and fetching


class IndexesChosen(Event):
    indexes: tuple[str, ...]
    find_links: tuple[str, ...]


class SearchStarted(Event):
    project: str
    pages: tuple[str, ...]


class PageRequested(Event):
    url: str
    index: str | None


class PageFetched(Event):
    url: str
    content_type: str
    from_cache: bool = False


class PageFailed(Event):
    url: str
    reason: str


class LinkFound(Event):
    link: str
    """As pip shows one: `URL (from PAGE) (requires-python:SPECIFIER)`."""
    version: str


class LinkSkipped(Event):
    link: str
    reason: str


class SearchFinished(Event):
    project: str
    pages: tuple[str, ...]
    matching_links: int
    allowed_hashes: int = 0


class Retrying(Event):
    url: str
    reason: str
    retries_left: int


class Collecting(Event):
    requirement: str
    parent: str | None = None


class Processing(Event):
    """A local file or folder stands in for a download."""

    path: str


class Downloading(Event):
    filename: str
    size: int | None


class UsingCached(Event):
    filename: str
    size: int


# Building


class TrackerEntered(Event):
    path: str


class TrackerRemoved(Event):
    path: str


class TrackingStarted(Event):
    requirement: str
    tracker: str


class TrackingEnded(Event):
    requirement: str
    tracker: str


class DirectoryCreated(Event):
    path: str


class SandboxChosen(Event):
    machine: str
    python: str


class Installing(Event):
    names: tuple[str, ...]


class ScriptsInstalled(Event):
    folder: str
    scripts: tuple[str, ...]


class Installed(Event):
    releases: tuple[tuple[str, str], ...]
    """Name and version of each."""


class Output(Event):
    """Printable lines from the package's own code."""

    lines: tuple[str, ...]


class SourceIdentified(Event):
    directory: str
    version: str
    requirement: str


class BuildingWheels(Event):
    package: str


class DestinationChosen(Event):
    directory: str


class HookFailed(Event):
    phase: Phase
    package: str
    status: int


class Repairing(Event):
    problem: str
    remedy: str


class RepairTakenBack(Event):
    remedy: str


class WheelCreated(Event):
    package: str
    filename: str
    size: int
    sha256: str
    directory: str


class WheelReused(Event):
    package: str
    filename: str
    size: int
    sha256: str
    built_at: str
    build_requirements: tuple[tuple[str, str], ...]


class Succeeded(Event):
    package: str


class Failed(Event):
    package: str
    failure: BuildFailure
