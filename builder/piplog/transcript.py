"""What one run of pip, or of builder, did with each package."""

import re
from collections import deque
from dataclasses import dataclass, field
from datetime import datetime

import msgspec
from packaging.utils import canonicalize_name

from builder.errors import Cause
from builder.events import Phase
from builder.piplog import causes, releases
from builder.piplog.clues import Clues
from builder.piplog.lines import Line
from builder.piplog.releases import NAME, VERSION, Release
from builder.piplog.steps import INSTALLS, Place, Step

_MOST_PACKAGES = 2000
_MOST_MEMBERS = 200_000
_MOST_REMARKS = 200
_DEEPEST_STEP = 4  # beyond it is the build of a build requirement

_WHEEL = re.compile(
    rf"(Created|Using cached) wheel for ({NAME}): filename=(\S{{1,255}}\.whl)"
    r" size=([0-9]{1,18}) sha256=([0-9a-f]{64})"
)
_SEARCH = re.compile(rf"\d+ location\(s\) to search for versions of ({NAME})")
_REQUEST = re.compile(r"(Collecting|Processing|Obtaining) (\S+)")
_DOWNLOAD = re.compile(r"(?:Downloading|Using cached) (\S+)")
_SOURCE = re.compile(rf"Source in .* has version ({VERSION}), which satisfies requirement (\S+)")
_BLAMED = re.compile(rf"ERROR: Failed building wheel for ({NAME})")
_OUR_ERROR = re.compile(rf"ERROR: \[({'|'.join(Cause)})\] (.*)")
_MEMBER = re.compile(r"adding '(.{1,2048}?)'(?: |$)")


class LoggedWheel(msgspec.Struct, frozen=True):
    filename: str
    size: int
    sha256: str


@dataclass
class LoggedPackage:
    name: str = ""
    name_is_guessed: bool = True
    version: str | None = None
    wheel: LoggedWheel | None = None
    succeeded: bool = False
    last_step: Step | None = None
    requirements: dict[str, Release] = field(default_factory=dict)
    members: list[str] = field(default_factory=list)
    phases: dict[Phase, float] = field(default_factory=dict)

    @property
    def failed_step(self) -> Step | None:
        failed = self.last_step and self.last_step.failed and not self.succeeded
        return self.last_step if failed else None

    def add_time(self, phase: Phase, first: Line | None, last: Line) -> None:
        if first and (start := first.time) and (end := last.time):
            seconds = max((end - start).total_seconds(), 0)
            self.phases[phase] = round(self.phases.get(phase, 0) + seconds, 3)


class Transcript:
    """Feed it each line with `read`.

    pip indents a package's output like its own steps, so only a line at the margin can say
    that a build succeeded, and of two that describe a wheel the later one is pip's.
    """

    def __init__(self) -> None:
        self.packages: list[LoggedPackage] = []
        self.current = LoggedPackage()
        self.clues = Clues()
        self.started: datetime | None = None
        self.remarks: deque[str] = deque(maxlen=_MOST_REMARKS)
        """pip's own lines that can explain a failure."""
        self.our_error: tuple[Cause, str] | None = None
        self.our_evidence: list[str] = []
        self.searched_for: str | None = None
        self.has_verdict = False
        self.step: Step | None = None
        self._installed: list[Release] = []
        self._names_are_known = False
        self._in_doubt = False
        """Whether a package has run since the last line at the margin, and may be speaking."""
        self._search_began: Line | None = None
        self._fetch_began: Line | None = None
        self._build_ended: Line | None = None
        self._before_repair: tuple[dict[str, Release], list[str]] = {}, []

    def read(self, line: Line) -> None:
        if not self.started and line.stamp:
            self.started = line.time
        if self.our_error and line.indent:
            if len(self.our_evidence) < _MOST_REMARKS:
                self.our_evidence.append(line.text)
            return
        wheel = _WHEEL.match(line.text)
        if self.step:
            place = self.step.read(line)
            if place is Place.INSIDE:
                self._read_inside(self.step, line, wheel)
                return
            self.close_step(line)
            if place is Place.LAST:
                return
        self._in_doubt &= line.indent > 0
        self.clues.read_pips_line(line.text)
        if wheel:
            self._read_wheel(wheel, line, self._named(wheel[2]))
        elif not self._open_step(line):
            self._read_progress(line)
            if not line.indent:
                self._read_margin(line)

    def close_step(self, line: Line) -> None:
        if not self.step:
            return
        step, self.step = self.step, None
        package = self.current
        package.add_time(step.phase, step.first, line)
        package.last_step = step
        for release in [] if step.failed else self._installed:
            package.requirements.setdefault(release.name, release)
        self._installed = []
        self._build_ended = line if step.phase is Phase.BUILD else None

    def _named(self, name: str) -> LoggedPackage:
        """The package with this name. One known only by its folder or URL takes the name."""
        name = canonicalize_name(name)
        if package := self._find(name):
            return package
        if self._in_doubt and self._names_are_known:
            return self.current
        guessed = (each for each in [*self.packages, self.current] if each.name_is_guessed)
        package = next(guessed, None) or LoggedPackage()
        package.name, package.name_is_guessed = name, False
        self._add(package)
        return package

    def _find(self, name: str) -> LoggedPackage | None:
        return next((each for each in reversed(self.packages) if each.name == name), None)

    def _add(self, package: LoggedPackage) -> None:
        if len(self.packages) < _MOST_PACKAGES and all(p is not package for p in self.packages):
            self.packages.append(package)

    def _open_step(self, line: Line) -> bool:
        failed = self.current.failed_step
        step = Step.opened_by(line, failed.phase if failed else None)
        if not step or (line.indent > _DEEPEST_STEP and self._names_are_known):
            return False
        self._end_fetch(line)
        if step.name:
            self.current = self._named(step.name)
        self.step, self._in_doubt = step, True
        if step.is_over_at_once():
            self.close_step(line)
        elif step.phase is Phase.BUILD_DEPENDENCIES and not step.failed:
            self.current.requirements = {}  # a repair, or another version, starts afresh
        elif step.phase is Phase.BUILD and not step.failed:
            self.current.members = []
        return True

    def _read_inside(self, step: Step, line: Line, wheel: re.Match[str] | None) -> None:
        at_level = line.indent == step.first.indent
        if wheel and at_level and (package := self._find(canonicalize_name(wheel[2]))):
            # Output that opens a step of its own must not hide pip's line.
            self._read_wheel(wheel, line, package)
        if step.phase not in INSTALLS:
            self.clues.read_output(line.text)
            member = _MEMBER.match(line.text) if step.phase is Phase.BUILD else None
            if member and len(self.current.members) < _MOST_MEMBERS:
                self.current.members.append(member[1])
        elif wheel:
            self.clues.note_wheel(wheel[3], wheel[5])
        elif at_level and line.text.startswith("Successfully installed "):
            self._installed = releases.from_listing(line.text.split(" ", 2)[2])
        else:
            self.clues.read_pips_line(line.text)

    def _read_wheel(self, wheel: re.Match[str], line: Line, package: LoggedPackage) -> None:
        release = releases.from_filename(wheel[3])
        if not release or release.name != package.name:
            return
        package.wheel = LoggedWheel(wheel[3], int(wheel[4]), wheel[5])
        package.version = release.version
        package.add_time(Phase.FINISH, self._build_ended, line)
        self._build_ended = None
        self.clues.note_wheel(wheel[3], wheel[5])
        if wheel[1] == "Using cached" and not self._in_doubt:
            self.current = package
            package.succeeded = self.has_verdict = True

    def _read_progress(self, line: Line) -> None:
        text, package = line.text, self.current
        if causes.TELLING.match(text):
            self.remarks.append(text)
            if blamed := _BLAMED.match(text):
                self.current = self._named(blamed[1])
        elif download := _DOWNLOAD.match(text):
            release = releases.from_filename(releases.basename(download[1]))
            if release and release.name == package.name and not self._in_doubt:
                package.version, package.last_step = release.version, None
        elif text.startswith("Added "):
            self._end_fetch(line)
        elif source := _SOURCE.match(text):
            package.version = package.version or releases.normal_version(source[1])
            if package.name_is_guessed and (release := releases.from_requirement(source[2])):
                package.name, package.name_is_guessed = release.name, False
                self._add(package)
        elif text.startswith("Its build requirements were ") and not self._in_doubt:
            listed = releases.from_listing(text.split(" ", 4)[4])
            package.requirements = {release.name: release for release in listed}

    def _read_margin(self, line: Line) -> None:
        text = line.text
        if search := _SEARCH.match(text):
            self.searched_for = self.searched_for or canonicalize_name(search[1])
            self._search_began = self._search_began or line
        elif request := _REQUEST.match(text):
            self._collect(request[1], request[2], line)
        elif text.startswith("Building wheels for collected packages: "):
            for name in re.findall(NAME, text.partition(": ")[2])[:_MOST_PACKAGES]:
                self._named(name)
            self._names_are_known = True
        elif text.startswith("Successfully built "):
            self._succeed([canonicalize_name(word) for word in text.split()[2:]])
        elif text.startswith("Successfully installed "):
            self._succeed([each.name for each in releases.from_listing(text.split(" ", 2)[2])])
        elif text.startswith("Repairing: "):
            self._before_repair = dict(self.current.requirements), self.current.members
        elif text.startswith("Repair taken back"):
            self.current.requirements, self.current.members = self._before_repair
        elif ours := _OUR_ERROR.match(text):
            self.our_error = Cause(ours[1]), ours[2]
            self.has_verdict = True
        elif text.startswith(("ERROR: ", "error: ", "Failed to build ")):
            self.has_verdict = True

    def _collect(self, verb: str, wanted: str, line: Line) -> None:
        filename = releases.basename(wanted)
        release = releases.from_filename(filename)
        if not release and verb == "Collecting":
            release = releases.from_requirement(wanted)
        if not release and not re.search(r"[/\\.]", wanted):
            return
        if release and (known := self._find(release.name)):
            package = known
        else:
            package = LoggedPackage(
                name=canonicalize_name(re.split(r"\.git\b|@", filename)[0])[:200]
            )
            self._add(package)
        if release:
            package.name, package.name_is_guessed = release.name, False
            package.version = release.version or package.version
        self._names_are_known = True
        package.add_time(Phase.FIND, self._search_began, line)
        self.current, self._search_began, self._fetch_began = package, None, line

    def _end_fetch(self, line: Line) -> None:
        self.current.add_time(Phase.FETCH, self._fetch_began, line)
        self._fetch_began = None

    def _succeed(self, names: list[str]) -> None:
        self.has_verdict = True
        wanted = set(names)
        for package in self.packages:
            package.succeeded |= package.name in wanted
