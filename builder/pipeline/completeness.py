"""Whether a wheel has all that it should: what its build began, and what its authors publish."""

import re
from collections.abc import Iterator, Sequence
from posixpath import basename

from builder.errors import Cause
from builder.pipeline.attempt import Attempt
from builder.pipeline.published import Published
from builder.recipes.diagnosis import Diagnosis, findings
from builder.recipes.repairs import mendable_in_a_wheel
from builder.records.model import BuildWarning
from builder.util.text import listed
from builder.wheels.archive import WheelArchive
from builder.wheels.contents import imported_modules, library_stem, python_modules
from builder.wheels.inspection import Inspection, compiled_modules

Gap = tuple[BuildWarning, Sequence[Diagnosis]]
"""What a wheel lacks, and the findings that a repair might use."""

_BUILDING_EXTENSION = re.compile(r"building '([\w./]+)' extension")
_COMPILER_FAILED = re.compile(r"^\S+:\d+(:\d+)?: (fatal )?error: |ld returned 1")
# Debian lets a wheel link to the interface, and the board choose the library.
_STANDS_FOR = {
    "blas": "openblas",
    "cblas": "openblas",
    "lapack": "openblas",
    "mariadb": "mysqlclient",
    "raqm": "harfbuzz",  # A published wheel has this thin layer compiled in.
}


def gaps(
    wheel: WheelArchive, inspection: Inspection, attempt: Attempt, published: Published
) -> Iterator[Gap]:
    dropped = _dropped_extensions(attempt.output, wheel)
    no_binary = not (inspection.tagged_pure or inspection.binaries)
    if dropped or (no_binary and any(map(_COMPILER_FAILED.search, attempt.output))):
        message = "The wheel has a platform's tag and no compiled code, and a compiler failed."
        if dropped:
            message = f"These extensions failed to compile and were left out: {listed(dropped)}."
        mendable = mendable_in_a_wheel(findings(attempt.output))
        yield BuildWarning("dropped-extension", message), mendable

    ours = compiled_modules(wheel.names)
    compiled = sorted({*published.compiled_modules} - {*dropped} - ours)
    plain = {*published.python_modules} - python_modules(wheel.names) - ours
    if lacking := [*compiled, *sorted(plain and plain & imported_modules(wheel))]:
        message = f"The release's published wheels also have: {listed(lacking, 50)}."
        finding = Diagnosis(Cause.BAD_WHEEL, message, rule="missing-modules", category="lacking")
        yield BuildWarning("missing-modules", message), [finding] if compiled else []

    if libraries := _libraries_left_out(inspection, published):
        names = ", ".join(libraries)
        message = f"The release's published wheels use libraries that this one does not: {names}."
        finding = Diagnosis(
            Cause.BAD_WHEEL, message, rule="degraded", category="library", subject=names
        )
        yield BuildWarning("degraded", message), [finding]


def _dropped_extensions(output: Sequence[str], wheel: WheelArchive) -> list[str]:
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
    ours = {family(library_stem(name)) for name in names}
    return [stem for stem in published.libraries if family(stem) not in ours]
