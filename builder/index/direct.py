"""The candidate for a link, or for the URL of a `name @ url` requirement."""

from dataclasses import replace
from datetime import datetime

from packaging.version import Version

from builder.errors import BuildFailure, Cause
from builder.index.candidate import Candidate
from builder.index.checks import LinkChecker, Skip
from builder.index.fetcher import Fetcher
from builder.index.filenames import is_archive
from builder.index.links import Link, bare_link
from builder.index.metadata import metadata_of_sdist
from builder.index.repositories import is_repository, parse_repository, subdirectory_in
from builder.index.urls import is_local, is_remote, shown
from builder.platforms import Platform
from builder.util.text import printable


def candidate_of(
    project: str, link: Link, version: Version, fetcher: Fetcher, uploaded: datetime | None = None
) -> Candidate:
    """Make a link's candidate. `fetcher` keeps any credentials that its URL has."""
    return Candidate(
        name=project,
        version=version,
        filename=link.filename,
        url=fetcher.credentials.take(link.url).partition("#")[0],
        hashes=link.hashes,
        requires_python=link.requires_python,
        yanked=link.yanked,
        uploaded=uploaded,
        size=link.size,
        metadata_hashes=link.metadata_hashes,
        optional=link.optional,
    )


def direct_candidate(
    project: str, url: str, fetcher: Fetcher, platform: Platform, max_members: int
) -> Candidate:
    """Check a requirement's URL. An archive is fetched if its name gives no version."""
    if is_repository(url):
        return _repository(project, url, fetcher)
    link = bare_link(fetcher.credentials.take(url))
    if not ((is_remote(url) or is_local(url)) and is_archive(link.filename)):
        raise BuildFailure(
            Cause.NOT_FOUND,
            f"{project} @ {shown(url)} is not the URL of a wheel or an sdist.",
            hint="Of repositories, only git's can be fetched, as git+https://HOST/PATH@REVISION.",
        )
    try:
        if "/" in link.filename or link.filename[0] == "." or not link.filename.isprintable():
            raise Skip("invalid filename")
        subdirectory = subdirectory_in(url.partition("#")[2])
        if link.is_wheel:
            LinkChecker(project, platform, wheels=True, sdists=False).check(link)
    except (Skip, ValueError) as skip:
        message = f"Cannot use {project} @ {shown(url)}: {printable(str(skip))}."
        raise BuildFailure(Cause.NOT_FOUND, message) from None
    if subdirectory:  # The archive's name and PKG-INFO may be another project's.
        candidate = candidate_of(project, link, Version("0"), fetcher)
        return replace(candidate, subdirectory=subdirectory, version_known=False)
    if version := link.version(project):
        return candidate_of(project, link, version, fetcher)
    path = fetcher.download(link.url, hashes=link.hashes)
    metadata = metadata_of_sdist(path, max_members)
    candidate = candidate_of(project, link, metadata.version if metadata else Version("0"), fetcher)
    return replace(candidate, hashes={"sha256": path.name}, version_known=bool(metadata))


def _repository(project: str, url: str, fetcher: Fetcher) -> Candidate:
    try:
        repository = parse_repository(url)
    except ValueError as error:
        message = f"Cannot use {project} @ {shown(url)}: {error}."
        raise BuildFailure(Cause.NOT_FOUND, message) from None
    fetcher.credentials.take(repository.url)
    return Candidate(
        name=project,
        version=Version("0"),
        version_known=False,
        filename=f"{project}.tar",
        url=str(repository),
    )
