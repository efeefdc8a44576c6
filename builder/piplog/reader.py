"""A pip log, or one of ours, summarised."""

import re
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Literal

import msgspec

from builder.errors import Cause, UsageError
from builder.events import Phase
from builder.piplog import causes, releases
from builder.piplog.lines import Line, read_lines
from builder.piplog.steps import INSTALLS, Step
from builder.piplog.transcript import LoggedPackage, LoggedWheel, Transcript
from builder.records.model import Failure
from builder.util.text import printable, without_credentials

_SHOWN_LINES = 10
_RUN_BEGINS = re.compile(
    r"Entered build tracker|Using pip |Looking in |\d+ location\(s\) |Collecting |Processing "
    r"|Using cached wheel for "
)
_ACTIVITIES = {
    Phase.BUILD_DEPENDENCIES: "installing build dependencies",
    Phase.GET_REQUIRES: "getting the requirements to build the wheel",
    Phase.BACKEND_DEPENDENCIES: "installing backend dependencies",
    Phase.METADATA: "preparing metadata",
    Phase.BUILD: "building the wheel",
}


class LoggedRequirement(msgspec.Struct, frozen=True):
    name: str
    version: str
    filename: str | None = None
    sha256: str | None = None


class LogSummary(msgspec.Struct, frozen=True, kw_only=True):
    """One package's build. All of its text is printable, and has no credentials."""

    package: str
    version: str | None
    status: Literal["built", "failed"]
    wheel: LoggedWheel | None
    """None for a success too, if pip installed or fetched the package without building one."""
    build_requirements: tuple[LoggedRequirement, ...]
    phases: dict[str, float]
    failure: Failure | None
    cut_short: bool
    """Whether the log ends before the build does. Its status is then `failed`."""
    python: str | None
    machine: str | None
    started: datetime | None
    """In the time zone of the log, which it does not state."""
    files: tuple[str, ...]
    output: tuple[str, ...]
    """The last lines from the command that failed."""
    diagnosed: bool
    """Whether builder wrote the log, and so has read `output` for the cause already."""

    def to_json(self) -> str:
        fields = msgspec.structs.asdict(self)
        del fields["output"], fields["diagnosed"]
        return msgspec.json.encode(fields).decode()


def read_log(path: Path) -> LogSummary:
    """Summarise the last run in a log: the package that failed in it, else the first built."""
    run = _last_run(read_lines(path))
    package = _subject(run)
    # A sentence can begin with "Collecting" too.
    if not package.name or not (
        run.started or run.has_verdict or package.version or package.last_step
    ):
        raise UsageError(
            f"{path} is not a pip log, or ends before it names a package.",
            hint="Give the file from `pip wheel --log FILE`, or all that `pip wheel -v` printed.",
        )
    built = package.succeeded and not run.our_error
    cut_short = not built and not run.has_verdict and not package.failed_step
    step = None if built else package.last_step if cut_short else package.failed_step
    output = _cleaned(step.output if step else ())
    return LogSummary(
        package=printable(package.name),
        version=package.version,
        status="built" if built else "failed",
        wheel=package.wheel if built else None,
        build_requirements=tuple(
            LoggedRequirement(name, release.version or "", *run.clues.file_of(release))
            for name, release in sorted(package.requirements.items())
        ),
        phases={phase.value: package.phases[phase] for phase in Phase if phase in package.phases},
        failure=None if built else _failure(run, step, output, cut_short),
        cut_short=cut_short,
        python=run.clues.python,
        machine=run.clues.machine,
        started=run.started,
        files=tuple(printable(name) for name in package.members if not name.endswith("/")),
        output=output,
        diagnosed=run.our_error is not None,
    )


def _last_run(lines: Iterable[Line]) -> Transcript:
    """`--log` appends, so a file can hold many runs."""
    previous, run = None, Transcript()
    line = None
    for line in lines:
        if run.has_verdict and not line.indent and not run.step and _RUN_BEGINS.match(line.text):
            previous, run = run, Transcript()
        run.read(line)
    if line:
        run.close_step(line)
    is_a_run = run.has_verdict or run.current.last_step
    return run if not previous or (is_a_run and _subject(run).name) else previous


def _subject(run: Transcript) -> LoggedPackage:
    if failed := [package for package in run.packages if package.failed_step]:
        return failed[0]
    if succeeded := [package for package in run.packages if package.succeeded]:
        return next((package for package in succeeded if package.wheel), succeeded[0])
    for remark in run.remarks:
        missing = causes.NOTHING_MATCHES.match(remark)
        if missing and (release := releases.from_requirement(missing[1])):
            known = (package for package in run.packages if package.name == release.name)
            return next(known, LoggedPackage(name=release.name, version=release.version))
    return run.current if run.current.name else LoggedPackage(name=run.searched_for or "")


def _failure(run: Transcript, step: Step | None, output: tuple[str, ...], cut: bool) -> Failure:
    lines = output[-_SHOWN_LINES:]
    if run.our_error:
        cause, message = run.our_error
        evidence = _cleaned(run.our_evidence) or lines
        return Failure(cause=cause, message=_cleaned([message])[0], lines=evidence)
    remarks = _cleaned(run.remarks)
    if cut:
        message = (
            f"The log ends {f'after it began {_ACTIVITIES[step.phase]}' if step else 'early'}."
        )
    elif step:
        if step.phase in INSTALLS and (
            stated := causes.explain(output, for_build_requirements=True)
        ):
            return stated
        message = f"{_ACTIVITIES[step.phase].capitalize()} failed."
    elif stated := causes.explain(remarks):
        return stated
    else:
        lines = tuple(line for line in remarks if line.startswith("ERROR: "))[-_SHOWN_LINES:]
        message = lines[0].removeprefix("ERROR: ") if lines else "The build failed."
    return Failure(cause=Cause.BUILD_ERROR, message=message, lines=lines)


def _cleaned(lines: Iterable[str]) -> tuple[str, ...]:
    return tuple(printable(without_credentials(line)) for line in lines)
