"""Names and versions, also in a file's name. Looser than packaging, as old releases need."""

import re
from functools import lru_cache

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

WHEEL = ".whl"
SDIST_FORMATS = (".tar.gz", ".tgz", ".tar.xz", ".txz", ".tar.bz2", ".tbz", ".tar", ".zip")
"""The most wanted first."""

_NAME_AND_VERSION = re.compile(r"-(?=v?\d)")


@lru_cache(maxsize=16384)
def parse_version(text: str) -> Version | None:
    """Cached, since a release has up to hundreds of files."""
    try:
        return Version(text)
    except (InvalidVersion, ValueError):
        return None


def parse_requirement(text: str) -> Requirement | None:
    try:
        requirement = Requirement(text)
        hash(requirement)  # Versions are parsed only now, and Python refuses a very long number.
    except (RecursionError, ValueError):
        return None
    return requirement


def split_extension(filename: str) -> tuple[str, str]:
    """`("a-1", ".tar.gz")`. The extension is empty where there is none."""
    stem, dot, extension = filename.rpartition(".")
    if not stem:
        return filename, ""
    if stem[-4:].lower() == ".tar":
        return stem[:-4], filename[len(stem) - 4 :]
    return stem, dot + extension


def is_archive(filename: str) -> bool:
    return filename.lower().endswith((WHEEL, *SDIST_FORMATS))


def version_text(stem: str, project: str) -> str | None:
    """What follows the project's name, however that is spelt, in a name without extension."""
    dash = stem.find("-")
    while dash > 0:
        name = canonicalize_name(stem[:dash])
        if name == project:
            return stem[dash + 1 :]
        if not project.startswith(name.rstrip("-")):
            break
        dash = stem.find("-", dash + 1)
    return None


def version_in(filename: str, project: str) -> Version | None:
    """The release of `project` that a wheel or an sdist belongs to."""
    stem, extension = split_extension(filename)
    text = version_text(stem, project) if is_archive(filename) else None
    if text and extension == WHEEL:
        text = text.partition("-")[0].replace("_", "-")
    return parse_version(text) if text else None


def project_in(filename: str) -> str | None:
    """The project that a file seems to belong to, where nothing else says."""
    stem, _ = split_extension(filename)
    for dash in _NAME_AND_VERSION.finditer(stem):
        project = canonicalize_name(stem[: dash.start()])
        if version_in(filename, project):
            return project
    return None
