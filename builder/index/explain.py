"""Why a search found nothing, and what to do about it."""

import re
from bisect import bisect
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from builder.errors import BuildFailure, Cause
from builder.index.checks import File, LinkChecker, Skip, python_fits
from builder.index.filenames import parse_version
from builder.index.search import Search
from builder.platforms import Platform
from builder.util.text import printable

_NEIGHBOURS = 3


def explain(
    search: Search,
    specifier: SpecifierSet,
    *,
    places: Sequence[str],
    other_targets: Mapping[str, Platform],
    hashes: Collection[str] = (),
) -> BuildFailure:
    """The failure for a search without result: the last check that a wanted file failed."""
    wanted = f"{search.project}{specifier}"
    if matching := search.matching(specifier):
        if hashes and not search.matching(specifier, hashes):
            return BuildFailure(
                Cause.HASH_MISMATCH,
                f"No file of {wanted} for this target has one of the hashes given.",
                hint="Add the hash of its sdist, or of a wheel that fits the target."
                if search.wheels
                else "Add the hash of its sdist. Only --deps takes wheels.",
            )
        yanked = max(matching, key=lambda file: file.version)
        return BuildFailure(
            Cause.NOT_FOUND,
            f"Every release that matches {wanted} is yanked: {_brief(yanked.link.yanked)}.",
            hint=f"To take one all the same, pin it: {search.project}=={yanked.version}.",
        )
    if search.prereleases is False and any(specifier.filter(f.version for f in search.files)):
        message = f"Only pre-releases match {wanted}, and --only-final forbids them."
        hint = f"Allow them with --all-releases {search.project}."
        return BuildFailure(Cause.NOT_FOUND, message, hint=hint)
    files = _files(search, specifier, wheels=search.wheels, sdists=search.sdists)
    if old_enough := [file for file in files if not search.is_too_new(file)]:
        return _wrong_python(search, old_enough, other_targets)
    if files:
        first = min(filter(None, map(search.uploaded, files)))
        return BuildFailure(
            Cause.NOT_FOUND,
            f"No file of {wanted} had been uploaded by {search.settings.as_of:%Y-%m-%d %H:%M}.",
            hint=f"The first came on {first:%Y-%m-%d}. Give a later --as-of.",
        )
    releases = sorted({v for link in search.links if (v := link.version(search.project))})
    if versions := list(specifier.filter(releases)):
        return _wrong_format(search, specifier, versions[-1])
    if releases:
        return BuildFailure(
            Cause.NOT_FOUND,
            f"No release matches {wanted}.",
            hint=f"The nearest versions are {_nearest(releases, specifier)}.",
        )
    where = ", ".join(places) or "no place (--no-index, and no --find-links)"
    if search.links:
        message = f"{search.project} has no wheel or sdist with a valid version in {where}."
        return BuildFailure(Cause.NOT_FOUND, message)
    hint = "Check the spelling, or name its index with --extra-index-url."
    if glued := re.fullmatch(r"(.+?)-(\d+(?:-\d+)+)", search.project):
        hint = f"Did you mean {glued[1]}=={glued[2].replace('-', '.')}?"
    message = f"Found no project named {search.project} in {where}."
    return BuildFailure(Cause.NOT_FOUND, message, hint=hint)


def _files(search: Search, specifier: SpecifierSet, *, wheels: bool, sdists: bool) -> list[File]:
    """Those of the right version and format, whatever their date and Python."""
    checker = LinkChecker(search.project, search.platform, wheels=wheels, sdists=sdists)
    files = []
    for link in search.links:
        with suppress(Skip):
            files.append(checker.check(link))
    versions = set(specifier.filter(file.version for file in files))
    return [file for file in files if file.version in versions]


def _wrong_python(
    search: Search, files: Sequence[File], other_targets: Mapping[str, Platform]
) -> BuildFailure:
    newest = max(files, key=lambda file: file.version)
    fitting = [
        name
        for name, platform in other_targets.items()
        if any(python_fits(file.link.requires_python, platform.python) for file in files)
    ]
    if fitting:
        hint = f"Targets whose Python fits: {', '.join(sorted(fitting))}. Choose with --target."
    else:
        hint = "No target has such a Python."
    if search.files:
        near = _nearest({file.version for file in search.files}, SpecifierSet(), newest.version)
        hint += f" The nearest versions that fit this target are {near}."
    return BuildFailure(
        Cause.REQUIRES_PYTHON,
        f"{search.project} {newest.version} requires Python {_brief(newest.link.requires_python)},"
        f" and the target has {search.platform.python}.",
        hint=hint,
    )


def _wrong_format(search: Search, specifier: SpecifierSet, version: Version) -> BuildFailure:
    if not search.sdists:
        return BuildFailure(
            Cause.NOT_FOUND,
            f"{search.project} {version} has no wheel for the target, and --only-binary forbids "
            "building one.",
        )
    fitting = [
        file
        for file in _files(search, specifier, wheels=True, sdists=False)
        if python_fits(file.link.requires_python, search.platform.python)
    ]
    if fitting:
        best = max(fitting, key=lambda file: (file.version, -file.rank))
        version, verdict = best.version, f"its published wheel {best.link.filename} fits"
        hint = "Install that wheel, or let --deps take it."
    else:
        verdict, hint = "no published wheel fits", "Build it from a folder with its source."
    if sdists := {file.version for file in search.files if not file.link.is_wheel}:
        hint += f" The nearest versions with an sdist are {_nearest(sdists, specifier, version)}."
    message = f"{search.project} {version} has no sdist, and {verdict} the target."
    return BuildFailure(Cause.NO_SDIST, message, hint=hint)


def _nearest(
    versions: Iterable[Version], specifier: SpecifierSet, around: Version | None = None
) -> str:
    ordered = sorted(versions)
    named = (parse_version(clause.version.removesuffix(".*")) for clause in specifier)
    middle = bisect(ordered, around or max(filter(None, named), default=ordered[-1]))
    return ", ".join(map(str, ordered[max(0, middle - _NEIGHBOURS) : middle + _NEIGHBOURS]))


def _brief(text: str | None) -> str:
    return printable(text or "")[:200].rstrip(".")
