"""Read, for the catalogue, what a wheel requires and what its record says of it."""

from collections.abc import Iterable

from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from builder.errors import WarningKind
from builder.farm.store.files import FileKind, NotStored, Store
from builder.index.filenames import parse_requirement
from builder.records.model import BuildWarning, Record
from builder.util.metadata import without_description
from builder.util.text import printable, without_credentials
from builder.util.url_secrets import without_secrets

_MOST = 1000
_LONGEST = 1000


def requirement_columns(metadata: bytes) -> dict[str, list[str]]:
    """Read the valid Requires-Dist lines, and the projects that they name outside extras."""
    lines = parse_email(without_description(metadata))[0].get("requires_dist", [])[:_MOST]
    short = (" ".join(line.split()) for line in lines if len(line) <= _LONGEST)
    valid = list(filter(None, map(parse_requirement, short)))
    # As in piwheels' JSON, no other marker is evaluated.
    names = {canonicalize_name(each.name) for each in valid if "extra" not in str(each.marker)}
    return {"requires_dist": list(map(as_text, valid)), "pip_dependencies": sorted(names)}


def as_text(requirement: Requirement) -> str:
    return printable(without_credentials(str(requirement)))


def stored_columns(store: Store, metadata_sha256: str) -> dict[str, list[str]] | None:
    """Read the columns from the store. Return nothing if the file is missing or damaged."""
    try:
        return requirement_columns(store.read(FileKind.METADATA, metadata_sha256))
    except NotStored:
        return None


def record_columns(record: Record) -> dict[str, object]:
    warnings = warning_column(record.warnings)
    sdist = record.source.sha256 if record.source else None
    return {"sdist_sha256": sdist, "warnings": warnings, "warned": bool(warnings)}


def warning_column(warnings: Iterable[BuildWarning]) -> list[dict[str, str]]:
    """Keep the warnings that are about a wheel, and not about the circumstances of its build."""
    return [
        {"kind": str(each.kind), "message": plain(each.message)}
        for each in warnings
        if each.kind in list(WarningKind)
    ]


def plain(text: str) -> str:
    """Make one line that a page may show."""
    return printable(" ".join(without_secrets(text).split()))[:2000]
