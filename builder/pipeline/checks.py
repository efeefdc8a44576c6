"""What is checked of every wheel that we build."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from posixpath import basename

from builder import events
from builder.environment.runtime import RuntimeEnvironment
from builder.errors import BuildFailure, Cause
from builder.events import Emit, Phase
from builder.pipeline.attempt import Attempt
from builder.pipeline.context import BuildContext
from builder.pipeline.postprocess import retag
from builder.recipes.diagnosis import findings
from builder.recipes.repairs import mendable_in_a_wheel
from builder.records.model import BuildWarning, Wheel
from builder.sandbox.protocol import GUEST_CODE, Command, Mount
from builder.targets.configure import BUILD, owners
from builder.util.trees import make_folder
from builder.wheels.archive import WheelArchive, open_wheel, unpack
from builder.wheels.inspection import Inspection, compiled_modules, inspect
from builder.wheels.names import named_for_its_code

# On every Debian system, and so not worth naming.
EVERYWHERE = {"libc6", "libgcc-s1"}
_BUILDING_EXTENSION = re.compile(r"building '([\w./]+)' extension")
_MOST_WARNINGS = 20


def check_wheel(
    ctx: BuildContext, attempt: Attempt, published: Iterable[str], emit: Emit
) -> Attempt:
    """Add the wheel's warnings and Debian packages to an attempt.

    `published` are the compiled modules of the release's own wheels.
    """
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
        packages = sorted((needed - EVERYWHERE) | set(attempt.recipe.runtime_apt))
        warnings = [*inspection.warnings, *_load(ctx, archive, inspection.extensions, packages)]
    evidence = [warning.message for warning in warnings if warning.kind == "load"]
    if dropped := _dropped_extensions(attempt.output, wheel):
        message = f"These extensions failed to compile and were left out: {', '.join(dropped)}."
        warnings.append(BuildWarning("dropped-extension", message))
        evidence += attempt.output
    if lacking := sorted({*published} - {*dropped} - compiled_modules(wheel.members)):
        message = f"The release's published wheels also have: {', '.join(lacking[:50])}."
        warnings.append(BuildWarning("missing-modules", message))
    wheel = named_for_its_code(wheel, root.platform.machine, fits_armv6=inspection.fits_armv6)
    return replace(
        attempt,
        wheel=retag(wheel, wheel.tags, ctx.cache, ctx.settings),
        warnings=warnings,
        apt_dependencies=tuple(packages),
        findings=mendable_in_a_wheel(findings(evidence)) if evidence else [],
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
        if failure.cause is not Cause.INDEX_UNAVAILABLE or ctx.settings.strict:
            raise
        message = f"The extensions were not test-loaded. {failure.message}"
        return [BuildWarning("unchecked", message)]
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
            argv = [root.python.path, "-S", f"{GUEST_CODE}/load.py", *extensions]
            sandbox.run(Command(argv, BUILD), collect)
    return warnings


def _refuse_foreign(inspection: Inspection, wheel: Wheel) -> None:
    if inspection.foreign:
        raise BuildFailure(
            Cause.BAD_WHEEL,
            f"{wheel.filename} holds code for another machine.",
            hint="The sdist may ship it ready-made. Try another release, or tell its authors.",
            lines=[str(binary) for binary in inspection.foreign[:10]],
        )


def _dropped_extensions(output: Sequence[str], wheel: Wheel) -> list[str]:
    started = {match[1] for match in map(_BUILDING_EXTENSION.match, output) if match}
    present = {basename(name).partition(".")[0] for name in wheel.members if ".so" in name}
    return sorted(name for name in started if re.split("[./]", name)[-1] not in present)
