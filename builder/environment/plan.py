"""The inputs of one attempt at a build, and how an attempt asks for others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from builder.environment.fallback import Emulated
from builder.environment.rust import toolchain
from builder.errors import BuildFailure, Cause
from builder.records.model import BuildRequirement, Crate, Repair, Wheel
from builder.records.recipe import Recipe
from builder.sandbox.guest_view import ENVIRONMENT
from builder.sources.sdist import Sdist
from builder.targets.configure import VENV
from builder.targets.debian.locks import RUST_COMPILERS, Packages
from builder.targets.host_speed.programs import EVERY_PROGRAM, EVERY_TOOL, HOST_TOOL_TABLE
from builder.targets.host_speed.tools import HostSpeed
from builder.targets.host_speed.twin import Twin
from builder.targets.prepared import BuildRoot

EPOCH = "SOURCE_DATE_EPOCH"
# jemalloc takes the page size of the machine that builds it, and aborts on larger pages. These give
# its configure script, and the crates that run it, the base-2 logarithm of another size.
_PAGE_SIZE_VARIABLES = ("with_lg_page", "JEMALLOC_SYS_WITH_LG_PAGE")
_MOST_EXTRA_REQUIREMENTS = 100


@dataclass(frozen=True)
class Pins:
    """What an earlier build found, for a later one to use in place of what it would find."""

    packages: Packages
    tool_packages: Packages
    variables: Mapping[str, str]
    requirements: Sequence[BuildRequirement]
    crates: Sequence[Crate]
    host_speed_rust: bool
    wheel: Wheel
    """Its names and tags are used again."""


@dataclass(frozen=True)
class BuildPlan:
    """What to build, and how."""

    sdist: Sdist
    recipe: Recipe
    allow_network: bool
    pins: Pins | None = None
    clock_ahead: int = 0
    """Seconds to add to the time of day, to show whether the wheel depends on it."""
    emulated: Emulated = field(default_factory=dict)
    """The programs that do not run on the twin."""
    may_build_compiler: bool = True
    """Whether the build may be stopped for the cross compiler that its target lacks."""


@dataclass(frozen=True)
class Retry:
    """The build is to start again, with this plan."""

    plan: BuildPlan
    repair: Repair | None = None
    """Set if the plan goes beyond what the package asked for."""

    @classmethod
    def adding(cls, plan: BuildPlan, recipe: Recipe, repair: Repair | None = None) -> "Retry":
        """Ask for more than `plan` has. Raise if attempts would never end."""
        changed = plan.recipe | recipe
        if changed == plan.recipe or len(changed.build_requires) > _MOST_EXTRA_REQUIREMENTS:
            message = "The backend asks for other build requirements each time it is run."
            raise BuildFailure(Cause.UNRESOLVABLE, message, hint="Tell the package's authors.")
        return cls(replace(plan, recipe=changed), repair)


@dataclass(frozen=True)
class PreparedPlan:
    """A plan, with the root and the tools that this machine has for it."""

    plan: BuildPlan
    system: BuildRoot
    compile_cache: Path | None = None
    """The project's own folder for ccache."""

    @property
    def twin(self) -> Twin | None:
        return None if EVERY_PROGRAM in self.plan.emulated else self.system.twin

    @property
    def tools(self) -> HostSpeed:
        """The host-speed tools. Only the twin can hide the plain ones, so they go when it does."""
        speed = self.system.speed
        if EVERY_TOOL in self.plan.emulated:
            return speed.without_any()
        if self.plan.recipe.emulated_assembler:
            speed = speed.without_assembler(self.system.root.platform.triplet)
        return speed if self.twin else speed.without(HOST_TOOL_TABLE)

    @property
    def host_speed_rust(self) -> bool:
        tools = self.system.tool_lock
        return bool(self.plan.recipe.rust) and any(tool.name in RUST_COMPILERS for tool in tools)

    @property
    def host_speed_tools(self) -> tuple[str, ...]:
        rust = toolchain.RUST_TOOLS if self.host_speed_rust else ()
        optional = {"python": self.twin, "ccache": self.compile_cache}
        return (*self.tools.tools, *rust, *(name for name, used in optional.items() if used))

    def variables_at(self, newest_source_time: int) -> dict[str, str]:
        """Return the environment variables that are inputs."""
        plan = self.plan
        if plan.pins:
            return dict(plan.pins.variables)
        root = self.system.root
        own = {"PATH": f"{VENV}/bin:{ENVIRONMENT['PATH']}", EPOCH: str(newest_source_time)}
        own |= dict.fromkeys(_PAGE_SIZE_VARIABLES, str(root.platform.page_size.bit_length() - 1))
        if plan.recipe.rust:
            offline = not plan.allow_network
            own |= toolchain.variables(root, host_speed=self.host_speed_rust, offline=offline)
        return ENVIRONMENT | own | plan.recipe.environment
