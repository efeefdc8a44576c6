"""Records as JSON files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from builder.errors import UsageError
from builder.records.digest import inputs_digest
from builder.records.model import SCHEMA, Record, Wheel
from builder.util.text import decode

LARGEST_RECORD = 200 * 10**6


def encode_record(record: Record) -> bytes:
    return msgspec.json.format(msgspec.json.encode(record)) + b"\n"


def read_record(path: Path) -> Record:
    return parse_record(read_record_bytes(path), path)


def read_record_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(LARGEST_RECORD)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


def parse_record(data: bytes, origin: object) -> Record:
    hint = "Give the NAME-VERSION-TARGET.record.json that `builder run` wrote, unchanged."
    try:
        plain = msgspec.json.decode(decode(data))
        schema = plain.get("schema") if isinstance(plain, dict) else None
        if not isinstance(schema, int) or schema < 1:
            raise UsageError(f"{origin} is not a build record.", hint=hint)
        if schema > SCHEMA:
            raise UsageError(
                f"{origin} has schema {schema}, and this builder reads up to {SCHEMA}.",
                hint="Upgrade builder.",
            )
        record = msgspec.convert(plain, Record)
    except msgspec.ValidationError as error:
        raise UsageError(f"{origin} is not a valid record: {error}.", hint=hint) from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"{origin} is cut short or is not JSON: {error}.", hint=hint) from None
    for each in with_nested(record):
        if each.inputs_digest != inputs_digest(each):
            raise UsageError(
                f"{origin} was edited: the inputs of {each.package} do not match their digest.",
                hint=hint,
            )
        if each.status == "built" and not (each.wheel and each.source):
            raise UsageError(f"{origin} was edited: it lacks its wheel or source.", hint=hint)
    return record


def require_built(record: Record, shown: object) -> Wheel:
    """Return a record's wheel, or raise UsageError if it is that of a failed build."""
    if not record.wheel or any(each.status != "built" for each in with_nested(record)):
        raise UsageError(
            f"{shown} is the record of a failed build, which has no wheel.",
            hint="To see the failure again, give its log to `builder replay`.",
        )
    return record.wheel


def input_hashes(record: Record) -> Iterator[str]:
    """Yield the sha256 of each file that building a record again would use."""
    for each in with_nested(record):
        files: tuple[Any, ...] = (
            *filter(None, (each.source, each.platform.python_archive)),
            *(*each.build_requirements, *each.recipe.downloads, *each.crates),
            *(*each.debian_packages, *each.host.tool_packages),
        )
        yield from (file.sha256 for file in files)


def with_nested(record: Record) -> list[Record]:
    """A record, and those of all the build requirements that were built for it."""
    records = [record]
    for each in records:
        records += (pin.record for pin in each.build_requirements if pin.record)
    return records
