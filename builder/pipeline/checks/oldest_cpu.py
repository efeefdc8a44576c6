"""Shows, on an emulated ARM1176, whether a wheel leaves its newer code alone on such a CPU.

Debian's armhf root does not run there. Its armel port does, and can load hard-float code.
"""

from dataclasses import replace
from pathlib import Path

from msgspec import structs

from builder.environment.runtime import Piped, install
from builder.environment.venv import PYTHON, PinnedWheel
from builder.errors import BuildFailure, Cause
from builder.events import Emit, Progress
from builder.pipeline.context import BuildContext
from builder.pipeline.debian_packages import packages_with
from builder.sandbox.protocol import GUEST_CODE, HOME, Command
from builder.sandbox.watch import limits_for
from builder.targets.definition import Target
from builder.targets.prepared import Preparer
from builder.util.files import walk
from builder.util.trees import put_file
from builder.wheels.archive import open_wheel
from builder.wheels.contents import compiled_modules
from builder.wheels.inspection import ELF_MAGIC, Inspection
from builder.wheels.opened import Opened

_SECONDS = 300
_FLOAT_ABI_BYTE, _HARD_FLOAT = 37, 0x04
_ALWAYS_THERE = ("ld-linux", "libc.so", "libm.so", "libgcc_s.so", "libstdc++.so")


def without_unused_code(
    ctx: BuildContext, wheel: PinnedWheel, inspection: Inspection, emit: Emit
) -> Inspection:
    """Strike the newer code from an inspection, if it is seen to be chosen at run time.

    That takes both: each such binary asks what the CPU has, and all start on the oldest one.
    """
    platform = ctx.target.platform
    if not (platform.hardware.oldest_cpu and inspection.may_choose_its_code):
        return inspection
    preparer = Preparer(ctx.cache, ctx.fetcher, ctx.settings, on_the_oldest_cpu(ctx.target))
    if platform.python_archive or not (preparer.engine.isolated and preparer.engine.emulated):
        return inspection
    emit(Progress(f"Loading {wheel.pin.name} on an emulated {platform.hardware.oldest_cpu}"))
    needed = [each for each in inspection.external_libraries if not each.startswith(_ALWAYS_THERE)]
    packages = ["libstdc++6", *packages_with(Opened.named_by(needed), ctx.preparer, emit)]
    try:
        starts = _extensions_start(ctx, preparer, wheel, packages, emit)
    except BuildFailure as failure:
        if failure.cause is not Cause.MISSING_SYSTEM_PACKAGE:  # armel lacks some libraries.
            raise
        return inspection
    return replace(inspection, beyond_cpu={}, fits_armv6=True) if starts else inspection


def on_the_oldest_cpu(target: Target) -> Target:
    """Return a target of the same suite whose own programs run on the machine's oldest CPU."""
    platform = target.platform
    if platform.start_files:
        triplet = platform.triplet.removesuffix("hf")
        platform = structs.replace(platform, architecture=platform.start_files, triplet=triplet)
    platform = structs.replace(platform, cpu=platform.hardware.oldest_cpu, start_files=None)
    return structs.replace(target, platform=platform, host_speed=False)


def for_soft_float(binary: bytes) -> bytes:
    """Get hard-float code past armel's loader. A float that it passes to a library is then lost."""
    code = bytearray(binary)
    code[_FLOAT_ABI_BYTE] &= ~_HARD_FLOAT
    return bytes(code).replace(b"ld-linux-armhf.so.3", b"ld-linux.so.3".ljust(19, b"\0"))


def _extensions_start(
    ctx: BuildContext, preparer: Preparer, wheel: PinnedWheel, packages: list[str], emit: Emit
) -> bool:
    with open_wheel(wheel.wheel, wheel.pin.filename, ctx.settings) as archive:
        modules = [f"{name}={file}" for name, file in compiled_modules(archive.names).items()]
    root = preparer.runtime_root(packages, emit)
    command = Command([PYTHON, f"{GUEST_CODE}/load_extensions.py", *modules], HOME)
    piped = Piped(lambda _: None, limits_for(ctx.settings, seconds=_SECONDS), ctx.cancel)
    with install([wheel], root, preparer.roots, ctx.settings) as installation:
        if ctx.target.platform.root_needs_newer_cpu:
            _make_loadable(installation.venv)
        return bool(modules) and installation.run(command, piped) == 0


def _make_loadable(venv: Path) -> None:
    for entry in list(walk(venv)):
        if ".so" in entry.name and entry.is_file(follow_symlinks=False):
            content = Path(entry.path).read_bytes()
            if content.startswith(ELF_MAGIC) and len(content) > _FLOAT_ABI_BYTE:
                name = str(Path(entry.path).relative_to(venv))
                put_file(venv, name, for_soft_float(content), 0o755)
