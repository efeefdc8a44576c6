"""Debian's snapshot service, which keeps every package that its mirrors ever had."""

from urllib.parse import quote

import msgspec

from builder.errors import BuildFailure, Cause
from builder.index import addresses
from builder.index.fetcher import Fetcher
from builder.records.model import DebianPackage


class _File(msgspec.Struct):
    architecture: str
    hash: str


class _Files(msgspec.Struct):
    result: list[_File]


def snapshot_urls(package: DebianPackage, fetcher: Fetcher) -> list[str]:
    """List the service's files for a package. It files them by SHA-1, which no lock has."""
    service = addresses.snapshot_service()
    query = f"{service}/mr/binary/{quote(package.name)}/{quote(package.version)}/binfiles"
    if not (page := fetcher.page(query, accept="application/json")):
        raise BuildFailure(Cause.NOT_FOUND, "Debian's snapshot service does not have it.")
    try:
        files = msgspec.json.decode(page.body, type=_Files).result
    except ValueError as error:
        message = f"The answer of Debian's snapshot service cannot be read: {error}."
        raise BuildFailure(Cause.INDEX_UNAVAILABLE, message) from None
    hashes = (file.hash for file in files if file.architecture == package.architecture)
    return [f"{service}/file/{quote(each, safe='')}" for each in hashes]
