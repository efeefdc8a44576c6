"""What is done to a wheel after the backend has written it. Each step gives another wheel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import msgspec
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from builder.cache.store import Cache
from builder.environment.build import BuildEnvironment
from builder.environment.venv import PinnedWheel
from builder.errors import Cause
from builder.events import Emit
from builder.pipeline import manylinux
from builder.pipeline.checks.oldest_cpu import without_unused_code
from builder.pipeline.context import BuildContext
from builder.records.model import Repair, Wheel
from builder.records.recipe import Recipe
from builder.settings import Settings
from builder.sources.identity import check_identity
from builder.util.files import open_untrusted
from builder.wheels import names
from builder.wheels.archive import check_tags, open_wheel
from builder.wheels.contents import compiled_modules
from builder.wheels.inspection import inspect_stored, misfits_raspberry_pi_os
from builder.wheels.rewrite import store


@dataclass(frozen=True)
class Finishing:
    """What the steps work with."""

    ctx: BuildContext
    env: BuildEnvironment
    tools: Sequence[PinnedWheel]
    """auditwheel and what it needs, if the wheel is to be a manylinux one."""
    emit: Emit
    repairs: list[Repair] = field(default_factory=list)

    def note_new_tag(self, problem: str) -> None:
        remedy = "the target's own platform tag"
        self.repairs.append(Repair(kind="tag", problem=problem, remedy=remedy, recipe=Recipe()))


def take_wheel(
    env: BuildEnvironment, filename: str, cache: Cache, settings: Settings
) -> tuple[str, Version, Wheel]:
    """Store the backend's wheel with fixed order, times and modes, and say what it is of."""
    limit, cause = settings.max_wheel_size, Cause.BAD_WHEEL
    with (
        open_untrusted(env.folder / "build", f"dist/{filename}", limit=limit, cause=cause) as file,
        open_wheel(file, filename, settings) as archive,
    ):
        name, version = check_identity(archive.metadata, env.plan.sdist, env.root.platform)
        return name, version, store(archive, cache, timestamp=env.source_date)


def _replace_qemus_tag(wheel: Wheel, finishing: Finishing) -> Wheel:
    """Undo the name that a backend such as maturin takes from the kernel, if the CPU is newer.

    A later step gives that name back to code that needs it.
    """
    platform = finishing.env.root.platform
    if not (platform.root_needs_newer_cpu and platform.hardware.newer_kernels):
        return wheel
    emulated = f"-linux_{platform.hardware.newer_kernels[0]}.whl"
    if not wheel.filename.endswith(emulated):
        return wheel
    own = wheel.filename.replace(emulated, f"-linux_{platform.machine}.whl")
    return _renamed(wheel, own, finishing.ctx)


def _replace_forced_tag(wheel: Wheel, finishing: Finishing) -> Wheel:
    """Replace a manylinux tag that the build forced, and that the target's pip would refuse."""
    ctx, platform = finishing.ctx, finishing.env.root.platform
    own = names.with_own_platform(wheel.filename, platform)
    if own and (finishing.env.plan.pins or not ctx.settings.no_repair):
        finishing.note_new_tag(f"No installer on the target takes {wheel.filename}.")
        return _renamed(wheel, own, ctx)
    check_tags(wheel.filename, platform)
    return wheel


def _replace_pure_tag(wheel: Wheel, finishing: Finishing) -> Wheel:
    """Give the target's tag to a wheel that claims to fit any platform, and has an extension."""
    ctx, platform = finishing.ctx, finishing.env.root.platform
    is_suspect = wheel.filename.endswith("-any.whl") and compiled_modules(wheel.members)
    if not is_suspect or ctx.settings.no_repair or finishing.env.plan.pins:
        return wheel
    if not inspect_stored(wheel, platform, ctx.cache, ctx.settings).is_for_one_machine:
        return wheel
    finishing.note_new_tag(f"{wheel.filename} is tagged for any platform, and has an extension.")
    return _retagged(wheel, names.named(wheel, [names.for_platform(wheel.filename, platform)]), ctx)


def _carry_libraries(wheel: Wheel, finishing: Finishing) -> Wheel:
    if not finishing.tools:
        return wheel
    return manylinux.repair(wheel, finishing.tools, finishing.env, finishing.ctx, finishing.emit)


def _name_for_its_code(wheel: Wheel, finishing: Finishing) -> Wheel:
    """Give the names that the code has earned, or else those of the pinned wheel."""
    ctx, root = finishing.ctx, finishing.env.root
    if pins := finishing.env.plan.pins:
        return _retagged(wheel, pins.wheel, ctx) if pins.wheel.tags else wheel
    platform = root.platform
    if not (
        platform.hardware.gcc_self_spec and wheel.filename.endswith(f"_{platform.machine}.whl")
    ):
        return wheel
    inspection = inspect_stored(wheel, platform, ctx.cache, ctx.settings)
    name, version, _, _ = parse_wheel_filename(wheel.filename)
    pinned = PinnedWheel.of(name, version, wheel.filename, ctx.cache.path_of(wheel.sha256))
    inspection = without_unused_code(ctx, pinned, inspection, finishing.emit)
    fits = inspection.fits_armv6 and not misfits_raspberry_pi_os(inspection, root.path, platform)
    return _retagged(wheel, names.named(wheel, names.earned(wheel.filename, platform, fits)), ctx)


STEPS: Sequence[Callable[[Wheel, Finishing], Wheel]] = (
    _replace_qemus_tag,
    _replace_forced_tag,
    _replace_pure_tag,
    _carry_libraries,
    _name_for_its_code,
)


def _renamed(wheel: Wheel, filename: str, ctx: BuildContext) -> Wheel:
    """Store a wheel again as if its backend had named it so."""
    return _retagged(wheel, msgspec.structs.replace(names.named(wheel, [filename]), tags=()), ctx)


def _retagged(wheel: Wheel, like: Wheel, ctx: BuildContext) -> Wheel:
    """Store a wheel again under the names of `like`, whose tags its WHEEL file then lists."""
    tags = like.tags or sorted(map(str, parse_wheel_filename(like.filename)[3]))
    with open_wheel(ctx.cache.path_of(wheel.sha256), wheel.filename, ctx.settings) as archive:
        with archive.open(name := f"{archive.dist_info}/WHEEL") as file:
            replaced = {name: names.with_tags(file.read(), tags)}
        stored = store(archive, ctx.cache, timestamp=archive.time(name), replaced=replaced)
    return msgspec.structs.replace(
        stored,
        filename=like.filename,
        aliases=like.aliases,
        tags=like.tags,
        debian_packages=wheel.debian_packages,
    )
