"""Core metadata from a wheel, an sdist or a `.metadata` file, none of which is trusted."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from builder.events import Emit, ignore
from builder.index.fetcher import Fetcher
from builder.index.filenames import parse_requirement, parse_version
from builder.util.archives import (
    ARCHIVE_ERRORS,
    TooManyMembers,
    is_zip,
    list_zip,
    open_member,
    tar_members,
)
from builder.util.metadata import (
    MAX_METADATA_SIZE,
    dist_info_folders,
    parse_headers,
    without_description,
)
from builder.util.text import format_size, printable
from builder.util.url_secrets import without_secrets

_MOST_MEMBERS_SEARCHED = 50_000
_MOST_BYTES_SEARCHED = 500 * 10**6
_PKG_INFO = re.compile(r"(\./)?([^/]+/)?PKG-INFO")


class BadMetadata(Exception):
    """Why a file's metadata cannot be used."""


@dataclass(frozen=True)
class Metadata:
    name: str
    version: Version
    requires_python: str | None
    requirements: tuple[Requirement, ...] | None
    """Nothing for an sdist whose requirements only a build can tell."""
    extras: frozenset[str]


def metadata_beside(
    wheel_url: str, hashes: Mapping[str, str], fetcher: Fetcher, emit: Emit = ignore
) -> Metadata:
    """From the `.metadata` file that an index offers for a wheel."""
    address, mark, query = wheel_url.partition("#")[0].partition("?")
    url = f"{address}.metadata{mark}{query}"
    path = fetcher.download(url, hashes=hashes, emit=emit, limit=MAX_METADATA_SIZE)
    with path.open("rb") as file:
        return _parse(file, built=True)


def metadata_of_wheel(path: Path, project: str, max_members: int) -> Metadata:
    try:
        with path.open("rb") as packed, list_zip(packed, max_members) as wheel:
            folders = dist_info_folders(wheel.namelist())
            if len(folders) != 1:
                raise BadMetadata(f"it has {len(folders)} .dist-info folders")
            if not canonicalize_name(folders[0]).startswith(f"{project}-"):
                raise BadMetadata(f"its folder {printable(folders[0])[:200]} is another project's")
            with open_member(wheel, f"{folders[0]}/METADATA") as file:
                return _parse(file, built=True)
    except TooManyMembers as error:
        raise BadMetadata(str(error)) from None
    except KeyError:
        raise BadMetadata("it has no METADATA") from None
    except (OSError, *ARCHIVE_ERRORS):
        raise BadMetadata("it is not a valid zip file") from None


def metadata_of_sdist(path: Path, max_members: int) -> Metadata | None:
    """Its PKG-INFO, if that is within easy reach. Whoever builds it judges a bad archive."""
    try:
        if is_zip(path):
            with path.open("rb") as packed, list_zip(packed, max_members) as archive:
                names = filter(_is_pkg_info, archive.namelist())
                with open_member(archive, min(names, key=len)) as file:
                    return _parse(file, built=False)
        for count, (member, opened) in enumerate(tar_members(path)):
            end = member.offset_data + member.size
            if count > _MOST_MEMBERS_SEARCHED or end > _MOST_BYTES_SEARCHED:
                break
            if _is_pkg_info(member.name) and member.isfile() and (stream := opened()):
                return _parse(stream, built=False)
    except (BadMetadata, TooManyMembers, OSError, *ARCHIVE_ERRORS):
        pass
    return None


def _is_pkg_info(name: str) -> bool:
    return bool(_PKG_INFO.fullmatch(name)) and ".egg-info/" not in name


def _parse(file: IO[bytes], *, built: bool) -> Metadata:
    head = without_description(file.read(MAX_METADATA_SIZE + 1))
    if len(head) > MAX_METADATA_SIZE:
        raise BadMetadata(f"its metadata is over the limit of {format_size(MAX_METADATA_SIZE)}")
    headers = parse_headers(head)

    def values(field: str) -> list[str]:
        return [" ".join(str(value).split()) for value in headers.get_all(field, [])]

    def value(field: str) -> str:
        return next(iter(values(field)), "")

    version = parse_version(value("Version"))
    if not (value("Name") and version):
        raise BadMetadata("its metadata has no valid name and version")
    format_version = parse_version(value("Metadata-Version")) or Version("0")
    if format_version.major > 2:
        raise BadMetadata(f"its Metadata-Version is {format_version!s:.40}, and 2.x is the newest")
    dynamic = {field.lower() for field in values("Dynamic")}
    is_binding = format_version >= Version("2.2")
    is_known = built or (is_binding and dynamic.isdisjoint(("requires-dist", "provides-extra")))
    return Metadata(
        name=canonicalize_name(value("Name")),
        version=version,
        requires_python=value("Requires-Python") or None,
        requirements=tuple(map(_requirement, values("Requires-Dist"))) if is_known else None,
        extras=frozenset(map(canonicalize_name, values("Provides-Extra"))),
    )


def _requirement(text: str) -> Requirement:
    if requirement := parse_requirement(text):
        return requirement
    text = printable(without_secrets(text))[:200]
    raise BadMetadata(f"its metadata has the invalid requirement {text!r}")
