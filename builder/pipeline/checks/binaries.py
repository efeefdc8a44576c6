"""Checks of a wheel's programs and shared libraries."""

from collections.abc import Iterator, Sequence

from packaging.version import Version

from builder.errors import Cause, WarningKind
from builder.pipeline.checks.model import Problem, Subject, problem
from builder.recipes.diagnosis import Diagnosis
from builder.records.model import BuildWarning
from builder.sandbox.protocol import Engine
from builder.util.text import listed
from builder.wheels.contents import compiled_modules
from builder.wheels.inspection import misfits_raspberry_pi_os


def foreign_code(subject: Subject) -> Iterator[Problem]:
    if foreign := subject.inspection.foreign:
        claim = "is tagged pure but " if subject.inspection.tagged_pure else ""
        message = f"It {claim}holds code for another machine: {listed([*map(str, foreign)], 3)}."
        hint = "The sdist may ship it ready-made. Try another release, or tell its authors."
        yield problem(WarningKind.CPU, message, hint, is_broken=True)


def newer_glibc(subject: Subject) -> Iterator[Problem]:
    needed, have = subject.inspection.glibc_needed, subject.platform.glibc
    if needed and needed > Version(have).release:
        message = f"It needs glibc {needed[0]}.{needed[1]}, and the target has {have}."
        # What we built and cannot load is a helper from the sdist, or else fails its import.
        hint = "A part of it will not run. If you need that part, choose a newer --target."
        yield problem(WarningKind.LOAD, message, hint, is_broken=not subject.build)


def trial_can_tell(subject: Subject, engine: Engine) -> bool:
    """Say whether an import would show that a wheel's code for a newer CPU is never run."""
    # A real CPU, or the one that runs an ARMv6 target's root, may be newer than the board's.
    is_the_boards_cpu = engine.emulated and not subject.platform.root_needs_newer_cpu
    return subject.inspection.import_loads_newer_code and is_the_boards_cpu


def newer_cpu(subject: Subject) -> Iterator[Problem]:
    beyond, machine, trial = subject.inspection.beyond_cpu, subject.platform.machine, subject.trial
    features = list(dict.fromkeys(name for names in beyond.values() for name in names))
    what = f"{listed(features, 3)} in {listed([*beyond], 3)}"
    if subject.build and subject.archive.tags.isdisjoint(subject.platform.tag_ranks()):
        message = f"The wheel is not for an {machine} board{f': it has {what}' if beyond else ''}."
        hint = "Mend its compiler flags with a recipe, or build for an armv7l target."
        yield problem(WarningKind.CPU, message, hint, is_broken=True)
    elif beyond:
        message = f"It uses instructions that an {machine} CPU may lack: {what}."
        hint = "Older boards stop with 'Illegal instruction' unless it picks its code as it runs."
        # A published wheel can be passed over for a build, so it gets no benefit of the doubt.
        may_be_right = subject.build or (trial and trial.imported and not trial.failures)
        yield problem(WarningKind.CPU, message, hint, is_broken=not may_be_right)


def pure_tag(subject: Subject) -> Iterator[Problem]:
    inspection = subject.inspection
    if inspection.tagged_pure and inspection.binaries:
        paths = listed([binary.path for binary in inspection.binaries], 3)
        message = f"It is tagged for any platform, and holds native code: {paths}."
        if subject.build and inspection.is_for_one_machine:
            yield problem(WarningKind.PURE, message, "Leave out --no-repair.", is_broken=True)
        else:
            yield problem(WarningKind.PURE, message, "Use it only on this target.")


def small_pages(subject: Subject) -> Iterator[Problem]:
    if paths := subject.inspection.small_pages:
        message = f"A kernel with 16 KB pages, as on a Pi 5, cannot load {listed(paths, 3)}."
        flag = f"-zmax-page-size={subject.platform.page_size}"
        finding = Diagnosis(
            Cause.BAD_WHEEL, message, lines=paths, rule="page-size", category="page-size", flag=flag
        )
        is_ours = bool(subject.build and {*paths} & {*subject.inspection.extensions})
        hint = f"Link it with {flag}." if is_ours else "Other boards lose nothing."
        yield problem(WarningKind.PAGE_SIZE, message, hint, is_broken=is_ours, findings=[finding])


def shared_ptr(subject: Subject) -> Iterator[Problem]:
    """Warn of C++ that fits Debian's 32-bit libraries, and not those of Raspberry Pi OS."""
    root = subject.build and subject.build.run.prepared.system.root
    if root and misfits_raspberry_pi_os(subject.inspection, root.path, subject.platform):
        message = (
            f"{listed(subject.inspection.passes_shared_ptr, 3)} passes a C++ shared_ptr to a "
            "system library, as std::filesystem does. 32-bit Raspberry Pi OS lays one out "
            "differently."
        )
        yield problem(WarningKind.ABI, message, "It works on Debian. Try it on the board first.")


def absent_libraries(subject: Subject) -> Iterator[Problem]:
    inspection, libraries = subject.inspection, subject.libraries
    for soname, has_another in libraries.lacking.items():
        users = [binary.path for binary in inspection.binaries if soname in binary.needed]
        are_helpers = inspection.tagged_pure or not any(".so" in path for path in users)
        if has_another and not (are_helpers or subject.build or _are_plugins(users, subject)):
            # It was made for another release of Debian, and a build would mend it.
            message = f"It needs {soname}, of which the target has another version."
            yield problem(WarningKind.LOAD, message, is_broken=True)
        elif not (compiled_modules(users) and {*users} & {*inspection.extensions}):
            # For an extension, the import tells more.
            message = f"{listed(users, 3)} needs {soname}, which no package of the target has."
            hint = "That part works only if the board has it."
            yield Problem(BuildWarning(WarningKind.LOAD, message, hint=hint, lacks=soname))
    if libraries.opens_unknown:
        message = "It opens a library as it runs, and its code does not say which."
        hint = "If it lacks one on the board, name the package under `runtime-apt` in a recipe."
        yield problem(WarningKind.LOAD, message, hint)


def _are_plugins(paths: Sequence[str], subject: Subject) -> bool:
    """Say whether these are optional parts of a manylinux wheel, as Qt's database drivers are.

    If the package does load one, its import shows that.
    """
    is_portable = all(tag.platform.startswith("manylinux") for tag in subject.archive.tags)
    return is_portable and subject.inspection.plugins.issuperset(paths)
