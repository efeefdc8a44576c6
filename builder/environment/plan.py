"""The inputs of one attempt at a build, and how an attempt asks for others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from builder.environment.fallback import EVERY_PROGRAM, Emulated
from builder.environment.rust import toolchain
from builder.errors import BuildFailure, Cause
from builder.records.model import Crate, Repair
from builder.records.recipe import Recipe
from builder.sandbox.guest_view import ENVIRONMENT
from builder.sources.sdist import Sdist
from builder.targets.configure import VENV
from builder.targets.debian.locks import RUST_COMPILERS
from builder.targets.host_speed.programs import HOST_TOOL_TABLE
from builder.targets.host_speed.tools import HostSpeed
from builder.targets.host_speed.twin import Twin
from builder.targets.prepared import BuildRoot

EPOCH = "SOURCE_DATE_EPOCH"
_MOST_EXTRA_REQUIREMENTS = 100


@dataclass(frozen=True)
class BuildPlan:
    """What to build, where and how. It comes from a recipe, or from a record."""

    sdist: Sdist
    recipe: Recipe
    system: BuildRoot
    allow_network: bool
    variables: Mapping[str, str] | None = None
    """A record's, in place of today's."""
    crates: Sequence[Crate] | None = None
    """A record's, in place of those that the registry has today."""
    clock_ahead: int = 0
    """Seconds to add to the time of day, to show whether the wheel depends on it."""
    emulated: Emulated | None = None
    """The programs that do not run on the twin. None if it is not to be used at all."""
    compile_cache: Path | None = None
    """The project's own folder for ccache."""

    @property
    def twin(self) -> Twin | None:
        return None if self.emulated is None or EVERY_PROGRAM in self.emulated else self.system.twin

    @property
    def tools(self) -> HostSpeed:
        """The host-speed tools. Only the twin can hide the plain ones, so they go when it does."""
        speed = self.system.speed
        if self.recipe.emulated_assembler:
            speed = speed.without_assembler(self.system.root.platform.triplet)
        return speed if self.twin else speed.without(HOST_TOOL_TABLE)

    @property
    def host_speed_rust(self) -> bool:
        tools = self.system.tool_lock
        return bool(self.recipe.rust) and any(tool.name in RUST_COMPILERS for tool in tools)

    @property
    def host_speed_tools(self) -> tuple[str, ...]:
        rust = toolchain.RUST_TOOLS if self.host_speed_rust else ()
        optional = {"python": self.twin, "ccache": self.compile_cache}
        return (*self.tools.tools, *rust, *(name for name, used in optional.items() if used))

    def variables_at(self, newest_source_time: int) -> dict[str, str]:
        """Return the environment variables that are inputs."""
        if self.variables is not None:
            return dict(self.variables)
        own = {"PATH": f"{VENV}/bin:{ENVIRONMENT['PATH']}", EPOCH: str(newest_source_time)}
        if self.recipe.rust:
            root, offline = self.system.root, not self.allow_network
            own |= toolchain.variables(root, host_speed=self.host_speed_rust, offline=offline)
        return ENVIRONMENT | own | self.recipe.environment


@dataclass(frozen=True)
class Needs:
    """What an attempt has found that it needs from its very start."""

    recipe: Recipe
    repair: Repair | None = None
    """Set if this goes beyond what the package asked for."""

    def added_to(self, recipe: Recipe) -> Recipe:
        """Return the recipe for the next attempt. Raise if attempts would never end."""
        changed = recipe | self.recipe
        if changed == recipe or len(changed.build_requires) > _MOST_EXTRA_REQUIREMENTS:
            message = "The backend asks for other build requirements each time it is run."
            raise BuildFailure(Cause.UNRESOLVABLE, message, hint="Tell the package's authors.")
        return changed
