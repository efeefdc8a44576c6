"""Whether a link is of any use: one named check for each reason to skip it, in pip's words."""

import re
from collections.abc import Collection, Iterable
from functools import cache, lru_cache
from typing import NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import parse_tag
from packaging.utils import canonicalize_name
from packaging.version import Version

from builder.index.filenames import (
    SDIST_FORMATS,
    WHEEL,
    parse_version,
    split_extension,
    version_text,
)
from builder.index.links import Link
from builder.index.urls import is_local, is_remote
from builder.platforms import Platform
from builder.settings import Settings

_PLAIN_FILENAME = re.compile(r"[\w.+!-]{1,255}", re.ASCII)
_BUILD_TAG = re.compile(r"(\d{1,100})(.*)")
_MOST_TAGS = 1000


class Skip(Exception):
    """The reason to skip a link."""


class File(NamedTuple):
    """A link that is a wheel for the target, or an sdist, of the project."""

    link: Link
    version: Version
    rank: int
    """Among the files of a release, the lowest is the best. Wheels come before sdists."""
    build: tuple[int, str] = (-1, "")


class LinkChecker:
    """The checks for the links of one project."""

    def __init__(self, project: str, platform: Platform, *, wheels: bool, sdists: bool) -> None:
        self._project = project
        self._ranks = platform.tag_ranks()
        self._wheels = wheels
        self._sdists = sdists
        self._tag_verdict = cache(self._judge_tags)

    def check(self, link: Link) -> File:
        """Raises Skip. Checks that need the whole release, or a date, are the search's."""
        stem, extension = split_extension(link.filename)
        self._check_format(extension)
        file = self._wheel(link, stem) if extension == WHEEL else self._sdist(link, stem, extension)
        if not _PLAIN_FILENAME.fullmatch(link.filename):
            raise Skip("invalid filename")
        _check_scheme(link)
        return file

    def is_for_another_platform(self, link: Link) -> bool:
        """Tell a wheel that `check` would skip for its tags. Most of a long page is such wheels."""
        _, *tags = link.filename.rsplit("-", 3)
        is_wheel = len(tags) == 3 and link.is_wheel
        return is_wheel and isinstance(self._tag_verdict("-".join(tags).removesuffix(WHEEL)), str)

    def _check_format(self, extension: str) -> None:
        if not extension:
            raise Skip("not a file")
        if extension == WHEEL:
            if not self._wheels:
                raise Skip(f"No binaries permitted for {self._project}")
        elif extension not in SDIST_FORMATS:
            raise Skip(f"unsupported archive format: {extension}")
        elif not self._sdists:
            raise Skip(f"No sources permitted for {self._project}")

    def _wheel(self, link: Link, stem: str) -> File:
        parts = stem.split("-")
        build = _BUILD_TAG.fullmatch(parts[2]) if len(parts) == 6 else None
        if len(parts) != 5 and not build:
            raise Skip("invalid wheel filename")
        if canonicalize_name(parts[0]) != self._project:
            raise Skip(f"wrong project name (not {self._project})")
        rank = self._check_tags("-".join(parts[-3:]))
        version = _check_version(parts[1].replace("_", "-"))
        if build:
            return File(link, version, rank, (int(build[1]), build[2]))
        return File(link, version, rank)

    def _sdist(self, link: Link, stem: str, extension: str) -> File:
        if extension == ".zip" and "macosx10" in stem:
            raise Skip("macosx10 one")
        text = version_text(stem, self._project)
        if not text:
            raise Skip(f"Missing project version for {self._project}")
        return File(link, _check_version(text), len(self._ranks) + SDIST_FORMATS.index(extension))

    def _check_tags(self, text: str) -> int:
        verdict = self._tag_verdict(text)
        if isinstance(verdict, str):
            raise Skip(verdict)
        return verdict

    def _judge_tags(self, text: str) -> int | str:
        pythons, abis, platforms = (part.count(".") + 1 for part in text.split("-"))
        try:
            if pythons * abis * platforms > _MOST_TAGS:
                raise ValueError
            tags = parse_tag(text)
        except ValueError:
            return "invalid wheel filename"
        if ranks := [self._ranks[tag] for tag in tags if tag in self._ranks]:
            return min(ranks)
        return f"none of the wheel's tags ({', '.join(sorted(map(str, tags)))}) are compatible"


def _check_version(text: str) -> Version:
    if version := parse_version(text):
        return version
    raise Skip(f"invalid version: {text}")


def _check_scheme(link: Link) -> None:
    if is_remote(link.href) or (":" not in link.href and is_remote(link.base)):
        return
    if is_local(link.url):
        if link.page and not is_local(link.page):
            raise Skip("a remote page links to a local file")
    elif not is_remote(link.url):
        raise Skip("unsupported URL scheme")


@lru_cache(maxsize=1024)
def python_fits(requires_python: str | None, python: str) -> bool:
    """As in pip, a Requires-Python that cannot be read excludes nothing."""
    try:
        return SpecifierSet(requires_python or "").contains(python, prereleases=True)
    except (InvalidSpecifier, ValueError):
        return True


def listed_names(values: Iterable[str]) -> frozenset[str]:
    """The names in repeated `--no-binary` or `--only-binary` flags. `:none:` starts anew."""
    names: set[str] = set()
    for name in ",".join(values).replace(",", " ").split():
        if name == ":none:":
            names.clear()
        else:
            names.add(canonicalize_name(name))
    return frozenset(names)


def permitted_formats(
    project: str, no_binary: Collection[str], only_binary: Collection[str]
) -> tuple[bool, bool]:
    """Whether wheels are permitted, and whether sdists are. A name outweighs `:all:`."""
    from_source, from_wheels = listed_names(no_binary), listed_names(only_binary)
    for name in (project, ":all:"):
        if name in from_wheels or name in from_source:
            return name in from_wheels, name not in from_wheels
    return True, True


def allows_prereleases(project: str, settings: Settings) -> bool | None:
    """Say what the settings rule for a project, if anything. A name outweighs `:all:`."""
    all_releases, only_final = map(listed_names, (settings.all_releases, settings.only_final))
    for name in (project, ":all:"):
        if name in only_final or name in all_releases:
            return name not in only_final
    return settings.pre or None
