"""Holds the metadata that a backend gives against the request and the target."""

from email.message import Message

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from builder.errors import BuildFailure, Cause
from builder.platforms import Platform, python_hint
from builder.sources.sdist import Sdist
from builder.targets.definition import all_platforms


def check_identity(metadata: Message, sdist: Sdist, platform: Platform) -> tuple[str, Version]:
    """Return the project's name and version. Raise if they, or its Python, do not fit."""
    name, version = (str(metadata.get(key, "")).strip() for key in ("Name", "Version"))
    try:
        built = canonicalize_name(name, validate=True), Version(version)
    except ValueError:
        built = None
    if built is None or (sdist.promised and not _agrees(sdist, *built)):
        raise BuildFailure(
            Cause.IDENTITY_MISMATCH,
            f"Asked for {sdist.name} {sdist.version or ''}".rstrip()
            + f", but {sdist.source.filename} builds {name:.100} {version:.100}.",
            hint="If the package works its version out as it builds, "
            "a recipe can set the variable that it reads.",
        )
    _check_python(str(metadata.get("Requires-Python", "")), built[0], platform)
    return built


def _agrees(sdist: Sdist, name: str, version: Version) -> bool:
    return name == sdist.name and sdist.version in (None, version)


def _check_python(requires_python: str, name: str, platform: Platform) -> None:
    try:
        allowed = SpecifierSet(requires_python)
    except InvalidSpecifier:
        return  # As in pip.
    if platform.python not in allowed:
        raise BuildFailure(
            Cause.REQUIRES_PYTHON,
            f"{name} requires Python {allowed!s:.200}, and the target has {platform.python}.",
            hint=python_hint(platform, all_platforms(), allowed.contains),
        )
