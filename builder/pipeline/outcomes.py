"""How an attempt at a build ends, and the loop that starts it again."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from packaging.version import Version

from builder.environment.plan import BuildPlan, Pins, PreparedPlan, Retry
from builder.errors import BuildFailure, Cause
from builder.recipes.diagnosis import Diagnosis
from builder.records.model import (
    BuildRequirement,
    BuildWarning,
    Crate,
    Repair,
    Reproducibility,
    Wheel,
)

T = TypeVar("T")


class RequirementFailure(BuildFailure):
    """Another package's failure. Its own repairs have been tried."""


@dataclass(frozen=True)
class Run:
    """What an attempt's sandbox was given, and what was seen of it."""

    prepared: PreparedPlan
    requirements: Sequence[BuildRequirement]
    variables: Mapping[str, str]
    crates: Sequence[Crate]
    output: Sequence[str]
    """Of the latest hook."""
    peak_memory: int
    jobs: int


@dataclass(frozen=True)
class Built:
    plan: BuildPlan
    name: str
    version: Version
    run: Run
    wheel: Wheel
    seconds: float
    """How long the build_wheel hook took."""
    repairs: Sequence[Repair] = ()
    """Those that were made to the finished wheel."""

    apt_dependencies: tuple[str, ...] = ()
    warnings: Sequence[BuildWarning] = ()
    findings: Sequence[Diagnosis] = ()
    """What a repair might mend."""
    reproducibility: Reproducibility | None = None

    @property
    def pins(self) -> Pins:
        run, system = self.run, self.run.prepared.system
        return Pins(
            packages=system.root.lock,
            tool_packages=system.tool_lock,
            variables=run.variables,
            requirements=run.requirements,
            crates=run.crates,
            host_speed_rust=run.prepared.host_speed_rust,
            wheel=self.wheel,
        )


@dataclass(frozen=True)
class Failed:
    plan: BuildPlan
    name: str
    version: Version | None
    run: Run | None
    """Absent if no root could be prepared."""
    failure: BuildFailure
    findings: Sequence[Diagnosis] = ()
    hook: str = ""
    """The hook in which the package's own code failed. `failure` is then the likeliest finding."""
    failed_probes: Sequence[str] = ()

    @classmethod
    def of(cls, plan: BuildPlan, run: Run | None, error: BuildFailure | OSError) -> "Failed":
        """Describe a failure that the host saw for itself."""
        failure = BuildFailure.from_os_error(error) if isinstance(error, OSError) else error
        found = []
        if failure.cause is Cause.OUT_OF_MEMORY and not isinstance(failure, RequirementFailure):
            found = [Diagnosis(failure.cause, failure.message, failure.hint, category="memory")]
        return cls(plan, plan.sdist.name, plan.sdist.version, run, failure, found)


def until_settled(plan: BuildPlan, attempt: Callable[[BuildPlan], T | Retry]) -> T:
    """Make attempts until one asks for no other. Every build is started again here, if at all."""
    while isinstance(outcome := attempt(plan), Retry):
        plan = outcome.plan
    return outcome
