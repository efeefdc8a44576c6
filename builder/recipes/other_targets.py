"""Failures that come from the age of a target's suite, and the targets where they would not."""

import re
from dataclasses import replace

from packaging.version import Version

from builder.errors import Cause
from builder.recipes.diagnosis import Diagnosis
from builder.recipes.situation import Situation
from builder.recipes.system import system_packages
from builder.targets.configure import owners
from builder.targets.debian.locks import RUST_COMPILERS
from builder.targets.definition import all_targets
from builder.targets.prepared import Preparer

_LACKS_A_NAME = re.compile(
    r"has no member named|is not a member of|not declared|has not been declared|undeclared"
    r"|no matching function|does not name a type|unknown type name|#error"
)
_FIRST_WITH_WIDE_TIME = Version("2.38")
"""Debian's 32-bit ports changed to a 64-bit time_t with this glibc."""


def with_other_targets(finding: Diagnosis, situation: Situation, preparer: Preparer) -> Diagnosis:
    """Return the finding, with the targets that would do better in its hint."""
    root = situation.root
    packages: tuple[str, ...]
    match finding.category:
        case "narrow-time":
            names = [
                each.name
                for each in all_targets()
                if each.platform.machine == root.platform.machine
                and Version(each.platform.glibc) < _FIRST_WITH_WIDE_TIME
            ]
            hint = f"Try a newer release, or --target {' or '.join(names)}, where it has 32."
            return replace(finding, hint=hint) if names else finding
        case "old-python" | "removed-from-python":
            older = [
                f"{each.name} (Python {each.platform.python_series})"
                for each in all_targets()
                if each.platform.machine == root.platform.machine
                and Version(each.platform.python_series) < Version(root.platform.python_series)
            ]
            hint = f"Try a newer release, or --target {' or '.join(older)}."
            return replace(finding, hint=hint) if older else finding
        case "compiler" if _LACKS_A_NAME.search(finding.subject):
            return _library_too_old(finding, situation, preparer)
        case "pkg-config" | "library" if situation.contents():
            if any(system_packages(finding.category, finding.subject, situation)):
                return finding
            # Debian names a library's development package after it.
            stem = finding.subject.lower().replace("_", "-").removeprefix("lib")
            is_a_name = re.fullmatch(r"[a-z0-9][a-z0-9.+-]*", stem)
            others = preparer.targets_with_newer([f"lib{stem}-dev"], "") if is_a_name else []
            return replace(finding, hint=_build_with(others)) if others else finding
        case "newer-rust":
            packages = RUST_COMPILERS
        case "newer-package":
            packages = (finding.subject,)
        case "newer-library":
            packages = tuple(owners(root.path, [f"{finding.subject}.pc"]).values())
        case _:
            return finding
    hint = "No target has a new enough one. Try an older release."
    if targets := preparer.targets_with_newer(packages, finding.version):
        hint = _build_with(targets)
    return replace(finding, hint=hint)


def _build_with(targets: list[str]) -> str:
    return f"Build with --target {' or '.join(targets)}, which has it."


def _library_too_old(finding: Diagnosis, situation: Situation, preparer: Preparer) -> Diagnosis:
    """Blame a library that was added for the build, if the error names it or one of its headers."""
    root, said = situation.root, finding.subject.lower()
    headers = re.findall(r"(?<![\w/])/(usr/include/[\w./+-]+)", "\n".join(finding.lines))
    named = set(owners(root.path, headers).values())
    for package in (each for each in root.lock if each.name in situation.recipe.apt):
        stem = re.sub(r"^lib|[\d.-]*-dev$", "", package.name)
        is_named = package.name in named or (len(stem) > 2 and stem in said)
        if is_named and (targets := preparer.targets_with_newer([package.name], "")):
            return replace(
                finding,
                cause=Cause.MISSING_SYSTEM_PACKAGE,
                message=f"{package.name} {package.version} seems too old: {finding.subject:.200}",
                hint=f"Build with --target {' or '.join(targets)}, which has a newer one.",
            )
    return finding
