"""What is checked of every wheel that we build."""

from collections.abc import Sequence
from dataclasses import replace

from builder import events
from builder.environment.runtime import RuntimeEnvironment
from builder.errors import BuildFailure, Cause
from builder.events import Emit, Phase
from builder.pipeline.attempt import Attempt
from builder.pipeline.completeness import gaps
from builder.pipeline.context import BuildContext
from builder.pipeline.libraries import opened_at_run_time
from builder.pipeline.postprocess import retag
from builder.pipeline.published import Published
from builder.recipes.diagnosis import findings
from builder.recipes.repairs import mendable_in_a_wheel
from builder.records.model import BuildWarning, Wheel
from builder.sandbox.protocol import GUEST_CODE, Command, Mount
from builder.targets.configure import BUILD, owners
from builder.targets.roots import Root
from builder.util.text import listed
from builder.util.trees import make_folder
from builder.wheels.archive import WheelArchive, open_wheel, unpack
from builder.wheels.inspection import Inspection, inspect
from builder.wheels.names import named_for_its_code

# On every Debian system, and so not worth naming.
EVERYWHERE = {"libc6", "libgcc-s1"}
_MOST_WARNINGS = 20


def check_wheel(ctx: BuildContext, attempt: Attempt, published: Published, emit: Emit) -> Attempt:
    """Add the wheel's warnings and Debian packages to an attempt."""
    assert attempt.wheel and attempt.plan
    wheel, root = attempt.wheel, attempt.plan.system.root
    with (
        events.phase(emit, Phase.FINISH, attempt.name),
        ctx.cache.scratch("check") as folder,
        open_wheel(ctx.cache.path_of(wheel.sha256), wheel.filename, ctx.settings) as archive,
    ):
        inspection = inspect(archive, root.platform, folder)
        _refuse_foreign(inspection, wheel)
        needed = set(owners(root.path, inspection.external_libraries).values())
        abi = _shared_ptr_warnings(inspection, root)
        warnings = [*inspection.warnings, *abi]
        try:
            needed |= opened_at_run_time(ctx, attempt.plan.sdist, archive, inspection, emit)
        except BuildFailure as failure:
            what = "The libraries that the wheel opens as it runs were not looked up."
            warnings.append(_unchecked(ctx, what, failure))
        packages = sorted((needed - EVERYWHERE) | set(attempt.recipe.runtime_apt))
        warnings += _load(ctx, archive, inspection.extensions, packages)
        lacks = list(gaps(archive, inspection, attempt, published))
    unloadable = [warning.message for warning in warnings if warning.kind == "load"]
    mendable = mendable_in_a_wheel(findings(unloadable)) if unloadable else []
    fits_armv6 = inspection.fits_armv6 and not abi
    wheel = named_for_its_code(wheel, root.platform.machine, fits_armv6=fits_armv6)
    return replace(
        attempt,
        wheel=retag(wheel, wheel.tags, ctx.cache, ctx.settings),
        warnings=[*warnings, *(warning for warning, _ in lacks)],
        apt_dependencies=tuple(packages),
        findings=[*mendable, *(finding for _, found in lacks for finding in found)],
    )


def _load(
    ctx: BuildContext, wheel: WheelArchive, extensions: Sequence[str], packages: Sequence[str]
) -> list[BuildWarning]:
    """Load each extension where only Python and `packages` are installed."""
    if not extensions:
        return []
    try:
        root = ctx.preparer.runtime_root(packages)
    except BuildFailure as failure:
        return [_unchecked(ctx, "The extensions were not test-loaded.", failure)]
    warnings: list[BuildWarning] = []

    def collect(lines: Sequence[str]) -> None:
        for fields in (line.split("\t") for line in lines):
            if len(fields) == 3 and fields[0] == "unloadable":
                message = f"{fields[1]} does not load: {fields[2]:.300}"
                warnings.append(BuildWarning("load", message))
        del warnings[_MOST_WARNINGS:]

    runtime = RuntimeEnvironment(root, ctx.preparer.roots, ctx.settings)
    with ctx.cache.scratch("load") as scratch:
        folder = make_folder(scratch / "wheel")
        with runtime.open_sandbox([Mount(folder, BUILD)], ctx.cancel) as sandbox:
            unpack(wheel, folder)
            argv = [f"{GUEST_CODE}/load.py", *extensions]
            if sandbox.run(Command(argv, BUILD, in_agent=True), collect):
                message = "The extensions were not all test-loaded: the test ended early."
                warnings.append(BuildWarning("load", message))
    return warnings


def _shared_ptr_warnings(inspection: Inspection, root: Root) -> list[BuildWarning]:
    """Warn of C++ that fits Debian's 32-bit libraries, and not those of Raspberry Pi OS."""
    if root.platform.architecture != "armhf" or not inspection.passes_shared_ptr:
        return []
    headers = root.path.glob("usr/include/*/c++/*/bits/c++config.h")
    if not any(b"#define _GLIBCXX_HAVE_ATOMIC_LOCK_POLICY" in h.read_bytes() for h in headers):
        return []
    message = (
        f"{listed(inspection.passes_shared_ptr, 3)} passes a C++ shared_ptr to a system library, "
        "as std::filesystem does. That works on Debian. 32-bit Raspberry Pi OS lays a shared_ptr "
        "out differently, and the wheel may not load there, or may crash."
    )
    return [BuildWarning("abi", message)]


def _unchecked(ctx: BuildContext, what: str, failure: BuildFailure) -> BuildWarning:
    """Turn the want of an index into a warning, and raise any other failure."""
    if failure.cause is not Cause.INDEX_UNAVAILABLE or ctx.settings.strict:
        raise failure
    return BuildWarning("unchecked", f"{what} {failure.message}")


def _refuse_foreign(inspection: Inspection, wheel: Wheel) -> None:
    if inspection.foreign:
        raise BuildFailure(
            Cause.BAD_WHEEL,
            f"{wheel.filename} holds code for another machine.",
            hint="The sdist may ship it ready-made. Try another release, or tell its authors.",
            lines=[str(binary) for binary in inspection.foreign[:10]],
        )
