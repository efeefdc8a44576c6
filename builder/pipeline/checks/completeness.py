"""Whether a wheel has all that it should: what its build began, and what its authors publish."""

import re
from collections.abc import Iterator, Sequence
from posixpath import basename

from builder.errors import BuildFailure, Cause, WarningKind
from builder.pipeline.checks.model import Problem, Subject, problem, unchecked
from builder.pipeline.checks.published import Published
from builder.recipes.diagnosis import Diagnosis, findings
from builder.recipes.repairs import mendable_in_a_wheel
from builder.sources.git import LFS_POINTER
from builder.util.text import listed
from builder.wheels import contents
from builder.wheels.archive import WheelArchive
from builder.wheels.inspection import Inspection

_BUILDING_EXTENSION = re.compile(r"building '([\w./]+)' extension")
_COMPILER_FAILED = re.compile(r"^\S+:\d+(:\d+)?: (fatal )?error: |ld returned 1")
_CYTHON_FAILED = re.compile(r"^\S+\.p(yx?|xd):\d+:\d+: ")
_POINTER_SIZES = range(100, 400)
_SLOWER = "The package may be slower, or lack a feature. If that matters, the build's log has more."
# Debian lets a wheel link to the interface, and the board choose the library.
_STANDS_FOR = {
    "blas": "openblas",
    "cblas": "openblas",
    "lapack": "openblas",
    "mariadb": "mysqlclient",
    "raqm": "harfbuzz",  # A published wheel has this thin layer compiled in.
}


def empty(subject: Subject) -> Iterator[Problem]:
    wheel, hint = subject.archive, "The sdist may lack its code. Try another release."
    if not all(map(wheel.in_dist_info, wheel.names)):
        return
    requirements = contents.requirements(wheel)
    brought = re.sub(r"[-_.]", "", " ".join(each.name for each in requirements)).lower()
    for module in (re.split("[.:]", command)[0] for command in contents.commands(wheel)):
        if module.replace("_", "").lower() not in brought:
            message = f"It has only metadata, and an entry point in {module}, which it lacks."
            yield problem(WarningKind.EMPTY, message, hint, is_broken=True)
            return
    if all("extra" in str(each.marker) for each in requirements):
        yield problem(WarningKind.EMPTY, "It is empty.", hint, is_broken=True)


def lfs_pointers(subject: Subject) -> Iterator[Problem]:
    wheel = subject.archive
    small = (name for name in wheel.names if wheel.size(name) in _POINTER_SIZES)
    if pointers := [name for name in small if wheel.read(name, len(LFS_POINTER)) == LFS_POINTER]:
        message = f"It holds Git LFS pointers in place of these files: {listed(pointers, 5)}."
        hint = "Build from a checkout in which `git lfs pull` has run."
        yield problem(WarningKind.GIT_LFS, message, hint, is_broken=bool(subject.build))


def dropped_extensions(subject: Subject) -> Iterator[Problem]:
    if not subject.build:
        return
    output, inspection = subject.build.run.output, subject.inspection
    dropped = _dropped(output, subject.archive)
    no_binary = not (inspection.tagged_pure or inspection.binaries)
    if dropped or (no_binary and any(map(_COMPILER_FAILED.search, output))):
        message = "The wheel has a platform's tag and no compiled code, and a compiler failed."
        if dropped:
            message = f"These extensions failed to compile and were left out: {listed(dropped)}."
        mendable = mendable_in_a_wheel(findings(output))
        message += _first_error(output)
        yield problem(WarningKind.DROPPED_EXTENSION, message, _SLOWER, findings=mendable)


def against_published(subject: Subject) -> Iterator[Problem]:
    if not subject.build:
        return
    wheel, published, output = subject.archive, subject.build.published, subject.build.run.output
    if isinstance(published, BuildFailure):
        yield Problem(unchecked("The wheel was not compared with the published one.", published))
        return
    ours = {*contents.compiled_modules(wheel.names)}
    compiled = sorted({*published.compiled_modules} - {*_dropped(output, wheel)} - ours)
    plain = {*published.python_modules} - contents.python_modules(wheel.names) - ours
    if lacking := [*compiled, *sorted(plain and plain & contents.imported_modules(wheel))]:
        message = f"The release's published wheels also have: {listed(lacking, 50)}."
        finding = Diagnosis(Cause.BAD_WHEEL, message, rule="missing-modules", category="lacking")
        message += _first_error(output) if compiled else ""
        found = [finding] if compiled else []
        yield problem(WarningKind.MISSING_MODULES, message, _SLOWER, findings=found)

    if libraries := _libraries_left_out(subject.inspection, published):
        names = ", ".join(libraries)
        message = f"The release's published wheels use libraries that this one does not: {names}."
        finding = Diagnosis(
            Cause.BAD_WHEEL, message, rule="degraded", category="library", subject=names
        )
        hint = "It may be slower, or lack a feature. If that matters, add them with --apt."
        yield problem(WarningKind.DEGRADED, message, hint, findings=[finding])


def _first_error(output: Sequence[str]) -> str:
    errors = (s for s in output if _COMPILER_FAILED.search(s) or _CYTHON_FAILED.search(s))
    return next((f" The first error was `{line.strip():.200}`." for line in errors), "")


def _dropped(output: Sequence[str], wheel: WheelArchive) -> list[str]:
    started = {match[1] for match in map(_BUILDING_EXTENSION.match, output) if match}
    stems = {name: re.split("[./]", name)[-1] for name in started}
    present = {basename(name).partition(".")[0] for name in wheel.names if ".so" in name}
    missing = sorted(name for name in started if stems[name] not in present)
    renamed = len(present - set(stems.values())) >= len(missing)
    return [] if renamed and not any(map(_COMPILER_FAILED.search, output)) else missing


def _libraries_left_out(inspection: Inspection, published: Published) -> list[str]:
    def family(stem: str) -> str:
        return re.sub(r"[\d.-]+$", "", _STANDS_FOR.get(stem, stem))

    names = (name for each in inspection.binaries for name in (*each.needed, basename(each.path)))
    ours = {family(contents.library_stem(name)) for name in names}
    return [stem for stem in published.libraries if family(stem) not in ours]
