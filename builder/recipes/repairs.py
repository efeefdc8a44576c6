"""Turns a diagnosis into changes that may mend it. None opens the network or edits code."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from posixpath import basename

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from builder.errors import Cause
from builder.recipes.diagnosis import Diagnosis
from builder.recipes.situation import Remedy, Situation
from builder.recipes.system import as_debian_builds_it, external, probed, system_packages
from builder.records.model import Repair
from builder.records.recipe import Recipe
from builder.util.text import listed

SYSTEM_CATEGORIES = ("header", "library", "soname", "pkg-config", "cmake", "program", "prose")

RASPBERRY_PI = (
    "Hardware\t: BCM2835\nRevision\t: a02082\nModel\t\t: Raspberry Pi 3 Model B Rev 1.2\n"
)
ANOTHER_PI = "Hardware\t: BCM2835\nRevision\t: c03111\nModel\t\t: Raspberry Pi 4 Model B Rev 1.1\n"

_WITHOUT = {
    "clock": ("the clock stopped at SOURCE_DATE_EPOCH", Recipe(fixed_clock=True)),
    "job count": ("one job", Recipe(jobs=1)),
}
_GOES_STALE_AFTER = timedelta(days=90)
# Build requirements that cannot be why C fails to compile.
_PACKAGING_TOOLS = {"packaging", "setuptools", "wheel"}


def propose_repairs(situation: Situation) -> Iterator[tuple[Diagnosis, Repair]]:
    """Yield repairs to try, most promising first, each with the finding that it answers."""
    main = next(finding for finding in situation.findings if not finding.quiet)
    for finding in situation.findings:
        if finding.quiet and main.cause is not Cause.NETWORK:
            continue
        for kind, remedy, recipe in _remedies(finding, main, situation):
            if situation.recipe | recipe != situation.recipe or kind == "retry":
                yield (
                    finding,
                    Repair(kind=kind, problem=finding.message, remedy=remedy, recipe=recipe),
                )
        if finding.cause in (Cause.HOST, Cause.OUT_OF_MEMORY, Cause.LIMIT):
            return


def explain_failure(situation: Situation, cleared: Sequence[Diagnosis]) -> Diagnosis:
    """Return the finding to report, given those that were mended to no avail."""
    ruled_out = {(finding.rule, finding.subject) for finding in cleared}
    finding = next(
        finding
        for finding in situation.findings
        if not finding.quiet
        and not (
            finding.category in SYSTEM_CATEGORIES and (finding.rule, finding.subject) in ruled_out
        )
    )
    if finding.category == "module":
        return _explain_module(finding, situation)
    if finding.category == "requirement" and (finding.rule, finding.subject) in ruled_out:
        hint = "Installing it first did not help. Look around with `builder shell`."
        return replace(finding, hint=hint)
    if finding.category not in SYSTEM_CATEGORIES:
        return finding
    for _, _, recipe in system_packages(finding.category, finding.subject, situation):
        return replace(finding, hint=f"Pass --apt {' --apt '.join(recipe.apt)}.")
    if finding.category == "prose":  # A guess that Debian does not bear out.
        return explain_failure(situation, [*cleared, finding])
    if situation.contents() is None:
        return replace(finding, hint="Add the Debian package that has it, with --apt NAME.")
    message = f"{finding.message} No package that the target lacks has it."
    hint = "Try another release or another --target, or look around with `builder shell`."
    # A header that Debian does not have is nearly always the package's or Python's own.
    cause = Cause.BUILD_ERROR if finding.category == "header" else finding.cause
    return replace(finding, cause=cause, message=message, hint=hint)


def _explain_module(finding: Diagnosis, situation: Situation) -> Diagnosis:
    module, declared = finding.subject, situation.declared()
    name = declared.distribution_for(module)
    if any(pin.name == name for pin in situation.requirements):
        message = f"The build cannot import {module}, although {name} is installed for it."
        return replace(finding, message=message, hint="Look around with `builder shell`.")
    line = f"`build-requires = {json.dumps([name or module])}`"
    hint = f"If the project of that name on the index is the right one, add {line} to a recipe."
    if folder := declared.folder_with(module):
        path = f"`environment = {{ PYTHONPATH = {json.dumps(folder)} }}`"
        hint = f"The source has it in {folder}: add {path} to a recipe. {hint}"
    return replace(finding, hint=hint)


def _remedies(finding: Diagnosis, main: Diagnosis, situation: Situation) -> Iterator[Remedy]:
    match finding.category:
        case "program" | "file" if finding.subject in ("cargo", "rustc"):
            yield "rust", "the target's Rust, and the source's crates", Recipe(rust=True)
        case category if category in SYSTEM_CATEGORIES:
            yield from external(situation)
            yield from system_packages(finding.category, finding.subject, situation)
            yield from as_debian_builds_it(situation)
        case "file" if re.fullmatch(r"[a-z][\w+-]+", finding.subject):
            # Python words a program that it cannot start as it words a missing file.
            yield from system_packages("program", finding.subject, situation)
        case "package":
            remedy = f"the Debian package {finding.subject}"
            yield "system-package", remedy, Recipe(apt=(finding.subject,))
        case "lacking":
            yield from external(situation)
            yield from as_debian_builds_it(situation)
        case "old-python":
            yield from _regenerated(situation)
        case "crash":
            yield "retry", "the same inputs once more", Recipe()
        case "board":
            yield "board", "a Raspberry Pi in /proc/cpuinfo", Recipe(cpuinfo=RASPBERRY_PI)
        case "memory":
            yield "one-job", "one job", Recipe(jobs=1)
        case "c-flag":
            yield "compiler-flag", finding.flag, Recipe(c_flags=(finding.flag,))
        case "c-and-c++-flag":
            flags = (finding.flag,)
            yield "compiler-flag", finding.flag, Recipe(c_flags=flags, cxx_flags=flags)
        case "page-size":
            shipped = set(map(basename, situation.declared().files))
            if not shipped.issuperset(map(basename, finding.lines)):
                yield "compiler-flag", finding.flag, Recipe(link_flags=(finding.flag,))
        case "circumstances":
            remedies, recipes = zip(
                *map(_WITHOUT.__getitem__, finding.subject.split(",")), strict=True
            )
            yield "reproducibility", " and ".join(remedies), recipes[0] | recipes[-1]
        case "host-speed":
            if ".so" in finding.subject:
                yield "reproducibility", "the emulated assembler", Recipe(emulated_assembler=True)
            yield "reproducibility", "every tool emulated", Recipe(emulate_all=True)
        case "host-rust":
            yield "rust", "every tool emulated", Recipe(emulate_all=True)
        case "link-flag":
            yield "compiler-flag", finding.flag, Recipe(link_flags=(finding.flag,))
        case "requirement" | "module":
            if wanted := _requirement_for(finding, situation):
                yield "build-requirement", wanted, Recipe(build_requires=(wanted,))
            elif finding is main:
                yield from _older_tools(situation)
        case "old-tools":
            yield from _older_tools(situation)
            if finding.rule == "missing-pkg-resources":
                limit = "setuptools<81"
                yield (
                    "older-tools",
                    limit,
                    Recipe(build_constraints=(limit,), build_requires=(limit,)),
                )
        case "unrecognised" if finding is main:
            yield from external(situation)
            yield from probed(situation)
            yield from as_debian_builds_it(situation)
            yield from _older_tools(situation)
        case "compiler" if finding is main:
            yield from external(situation)
            yield from probed(situation)
            yield from as_debian_builds_it(situation)
            if {pin.name for pin in situation.requirements} - _PACKAGING_TOOLS:
                yield from _older_tools(situation)


def _regenerated(situation: Situation) -> Iterator[Remedy]:
    if files := situation.declared().generated:
        # Cython 3 changed what some code means, so it is used only where 0.29 cannot be.
        is_new = Version(situation.root.platform.python) >= Version("3.13")
        recipe = Recipe(cythonize=files, build_requires=("cython" if is_new else "cython<3",))
        yield "cythonize", f"{listed(files, 3)} generated again by Cython", recipe


def _requirement_for(finding: Diagnosis, situation: Situation) -> str | None:
    wanted = finding.subject
    if finding.category == "module":
        wanted = situation.declared().distribution_for(wanted) or ""
    try:
        requirement = Requirement(wanted)
    except InvalidRequirement:
        return None
    name = canonicalize_name(requirement.name)
    present = {situation.sdist.name, *(pin.name for pin in situation.requirements)}
    return None if requirement.url or name in present else str(requirement)


def _older_tools(situation: Situation) -> Iterator[Remedy]:
    released = situation.sdist.source.uploaded
    if released is None or not situation.requirements:
        return
    floors = _earliest_tools(situation.root.platform.python_series)
    for date in dict.fromkeys(max(released, floor) for floor in floors):
        current = situation.recipe.build_requires_as_of or datetime.now(UTC) - _GOES_STALE_AFTER
        if date < current:
            remedy = f"the build requirements of {date:%Y-%m-%d}"
            yield "older-tools", remedy, Recipe(build_requires_as_of=date)


def _earliest_tools(python_series: str) -> list[datetime]:
    """When build tools had caught up with this Python; then the earliest that run on it."""
    minor = int(python_series.partition(".")[2])
    caught_up = datetime(2012 + minor, 1, 1, tzinfo=UTC)  # 3.11 came out in October 2022.
    # Python 3.12 removed much that older tools import.
    earliest = datetime(*((2021, 9, 1) if minor < 12 else (2023, 7, 15)), tzinfo=UTC)
    return [caught_up, min(caught_up, earliest)]


def mendable_in_a_wheel(findings: Sequence[Diagnosis]) -> list[Diagnosis]:
    """Keep the findings that a repair can mend in a wheel that was built but lacks something."""
    mendable = {*SYSTEM_CATEGORIES, "link-flag", "c-flag", "c-and-c++-flag", "old-python"} - {
        "soname"
    }
    return [finding for finding in findings if finding.category in mendable and not finding.quiet]
