"""Events as the lines of pip's `--log` file: its words, its indentation, its order."""

import re
import threading
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime

from builder import events as e
from builder.events import Phase
from builder.util.text import format_size, printable
from builder.util.url_secrets import without_secrets

_STEPS = {
    Phase.BUILD_DEPENDENCIES: "Installing build dependencies",
    Phase.GET_REQUIRES: "Getting requirements to build wheel",
    Phase.BACKEND_DEPENDENCIES: "Installing backend dependencies",
    Phase.METADATA: "Preparing metadata (pyproject.toml)",
    Phase.BUILD: "Building wheel for {} (pyproject.toml)",
}
_INSTALLS = (Phase.BUILD_DEPENDENCIES, Phase.BACKEND_DEPENDENCIES)
_LOOKS_LIKE_OURS = re.compile(
    r"\s*(Added \S+ from|Building wheels? for|Collecting |Created (temporary|build tr|wheel for)"
    r"|Creating /|changing mode of /venv|Destination directory|Downloading |ERROR:|Entered build"
    r"|Failed to build|Fetch(ed|ing project) page|Found (link|index url)|Getting (page|requirem)"
    r"|Given (no|\d+) hashes|Initialized build|Installing (build|backend|collected)|Its build req"
    r"|Looking in (indexes|links)|Preparing metadata|Processing |Removed (build|\S+ from)|Repair"
    r"|Running command|Skipping link|Source in |Stored in directory|Successfully (built|installed)"
    r"|Using (cached|pip|a sandbox)|WARNING:|\d+ location\(s\)|\d{4}-\d\d-\d\dT)"
)
_STEP = "  "
_SET_APART = "      "


class LogWriter:
    """A subscriber that hands timestamped text to `write`."""

    def __init__(self, write: Callable[[str], object]) -> None:
        self._write = write
        self._lines = _Lines()
        self._lock = threading.Lock()

    def __call__(self, event: e.Event) -> None:
        with self._lock:
            if lines := list(self._lines.of(event)):
                now = datetime.now().isoformat(timespec="milliseconds").replace(".", ",")
                self._write("".join(f"{now} {x}\n" if x.strip() else "\n" for x in lines))


class _Lines:
    def __init__(self) -> None:
        self._indent = ""
        self._installing = False
        self._build_failed = False
        self._nested: _Lines | None = None

    def of(self, event: e.Event) -> Iterable[str]:
        match event:
            case e.Output(lines):
                ours = _LOOKS_LIKE_OURS.match
                return ((_SET_APART if ours(line) else _STEP) + line for line in lines)
            case e.Nested(inner):
                self._nested = self._nested or _Lines()
                return (2 * _STEP + line for line in self._nested.of(inner))
            case _:
                return (printable(without_secrets(line)) for line in self._own(event))

    def _own(self, event: e.Event) -> Iterator[str]:
        yield from _searching(event)
        yield from self._collecting(event)
        yield from self._building(event)
        yield from self._ending(event)

    def _collecting(self, event: e.Event) -> Iterator[str]:
        outer = _STEP if self._installing else ""
        match event:
            case e.IndexesChosen(indexes, find_links):
                if indexes:
                    yield f"{outer}Looking in indexes: {', '.join(indexes)}"
                if find_links:
                    yield f"{outer}Looking in links: {', '.join(find_links)}"
            case e.Collecting(requirement, parent):
                self._indent = _STEP
                yield f"{outer}Collecting {requirement}" + (f" (from {parent})" if parent else "")
            case e.Processing(path):
                self._indent = _STEP
                yield f"{outer}Processing {path}"
            case e.Downloading(filename, size):
                shown = "" if size is None else f" ({format_size(size)})"
                yield f"{outer}{_STEP}Downloading {filename}{shown}"
            case e.UsingCached(filename, size):
                yield f"{outer}{_STEP}Using cached {filename} ({format_size(size)})"
            case e.DirectoryCreated(path) if not self._installing:
                yield f"{self._indent}Created temporary directory: {path}"
            case e.Retrying(url, reason, left):
                yield f"{self._indent}WARNING: Retrying ({left} left) after {reason}: {url}"
            case e.Installing(names):
                yield f"{_STEP}Installing collected packages: {', '.join(names)}"
            case e.ScriptsInstalled(folder, scripts):
                yield from (f"{2 * _STEP}changing mode of {folder}/{x} to 755" for x in scripts)
            case e.Installed(releases):
                yield f"{_STEP}Successfully installed {_releases(releases)}"

    def _building(self, event: e.Event) -> Iterator[str]:
        match event:
            case e.TrackerEntered(path):
                yield f"Created temporary directory: {path}"
                yield f"Initialized build tracking at {path}"
                yield f"Created build tracker: {path}"
                yield f"Entered build tracker: {path}"
            case e.TrackingStarted(requirement, tracker):
                yield f"{_STEP}Added {requirement} to build tracker {tracker!r}"
            case e.TrackingEnded(requirement, tracker):
                yield f"{_STEP}Removed {requirement} from build tracker {tracker!r}"
            case e.SandboxChosen(machine, python):
                yield f"{_STEP}Using a sandbox for {machine} (python {python})"
            case e.TrackerRemoved(path):
                yield f"Removed build tracker: {path!r}"
            case e.PhaseStarted(phase, package) if phase in _STEPS:
                self._installing = phase in _INSTALLS
                self._indent = _STEP
                yield f"{_STEP}{_STEPS[phase].format(package)}: started"
                if not self._installing:
                    yield f"{_STEP}Running command {_STEPS[phase].format(package)}"
            case e.HookFailed(phase, package, status):
                yield f"{_STEP}ERROR: {_STEPS[phase].format(package)} exited with {status}"
            case e.PhaseFinished(phase, package, succeeded) if phase in _STEPS:
                self._installing = False
                word = "done" if succeeded else "error"
                yield f"{_STEP}{_STEPS[phase].format(package)}: finished with status {word!r}"
                self._build_failed = phase is Phase.BUILD and not succeeded
                if self._build_failed:
                    yield f"{_STEP}ERROR: Failed building wheel for {package}"
            case e.SourceIdentified(directory, version, requirement):
                yield (
                    f"{_STEP}Source in {directory} has version {version}, "
                    f"which satisfies requirement {requirement}"
                )
            case e.BuildingWheels(package):
                yield f"Building wheels for collected packages: {package}"
            case e.DestinationChosen(directory):
                yield f"{_STEP}Destination directory: {directory}"

    def _ending(self, event: e.Event) -> Iterator[str]:
        match event:
            case e.Noted(message):
                yield f"{self._indent}{message}"
            case e.Warned(_, message):
                yield from (f"{self._indent}WARNING: {line}" for line in message.splitlines())
            case e.Repairing(problem, remedy):
                yield f"Repairing: {problem} Trying with {remedy}."
            case e.RepairTakenBack(remedy):
                yield f"Repair taken back, as it did not help: {remedy}."
            case e.WheelCreated(package, filename, size, sha256, directory):
                facts = f"filename={filename} size={size} sha256={sha256}"
                yield f"{_STEP}Created wheel for {package}: {facts}"
                yield f"{_STEP}Stored in directory: {directory}"
            case e.WheelReused(package, filename, size, sha256, built_at, requirements):
                facts = f"filename={filename} size={size} sha256={sha256}"
                yield f"{_STEP}Using cached wheel for {package}: {facts}"
                if requirements:
                    yield f"{_STEP}Its build requirements were {_releases(requirements)}"
                yield f"{_STEP}It was built at {built_at}; nothing was built now"
            case e.Succeeded(package):
                self._indent = ""
                yield f"Successfully built {package}"
            case e.Failed(package, failure):
                self._indent = ""
                if self._build_failed:
                    yield f"Failed to build {package}"
                    yield "ERROR: Failed to build one or more wheels"
                first, *rest = failure.message.split("\n")
                yield f"ERROR: [{failure.cause}] {first}"
                yield from (_SET_APART + line for line in (*rest, *failure.lines))
                if failure.hint:
                    yield f"hint: {failure.hint}"


def _searching(event: e.Event) -> Iterator[str]:
    match event:
        case e.SearchStarted(project, pages):
            yield f"{len(pages)} location(s) to search for versions of {project}:"
            yield from (f"* {page}" for page in pages)
        case e.PageRequested(url, index):
            yield f"Fetching project page and analyzing links: {url}"
            yield f"Getting page {url}"
            if index:
                yield f"Found index url {index}"
        case e.PageFetched(url, content_type, from_cache):
            yield f"{'Using cached' if from_cache else 'Fetched'} page {url} as {content_type}"
        case e.PageFailed(url, reason):
            yield f"Could not fetch URL {url}: {reason} - skipping"
        case e.LinkFound(link, version):
            yield f"{_STEP}Found link {link}, version: {version}"
        case e.LinkSkipped(link, reason):
            yield f"{_STEP}Skipping link: {reason}: {link}"
        case e.SearchFinished(project, pages, count, allowed_hashes):
            yield from (f"Skipping link: not a file: {page}" for page in reversed(pages))
            if not allowed_hashes:
                yield (
                    f"Given no hashes to check {count} links for project {project!r}: "
                    "discarding no candidates"
                )


def _releases(releases: Iterable[tuple[str, str]]) -> str:
    return " ".join(f"{name}-{version}" for name, version in sorted(releases))
