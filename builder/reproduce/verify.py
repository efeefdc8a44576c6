"""Checks one record: its signature, the wheel beside it, and that it builds the same again."""

import hashlib
import threading
from dataclasses import dataclass, replace
from pathlib import Path

from builder.cache.store import Cache
from builder.errors import BuilderError, UsageError
from builder.events import Emit, Event, Nested, Warned
from builder.pipeline.context import open_context
from builder.provenance.envelope import Verifier
from builder.records.archive import Location, open_location
from builder.records.folder import envelope_of
from builder.records.model import Record, Wheel
from builder.records.revision import explain_difference
from builder.records.storage import parse_record, read_record_bytes, require_built, with_nested
from builder.settings import Settings
from builder.util.files import sha256_of
from builder.wheels.compare import Difference, compare, diffoscope


class Missing(BuilderError):
    """There is no wheel to check."""


@dataclass(frozen=True)
class Verification:
    record: Record
    sha256: str | None
    """Of the wheel that was built now, if one was."""
    differences: tuple[Difference, ...] = ()
    report: tuple[str, ...] = ()
    """The start of diffoscope's, where it is installed."""
    altered: tuple[Path, ...] = ()
    """Files beside the record that have the wheel's name, and other bytes."""
    signed: bool = False
    """Whether a key was given, and has signed the record and its wheel."""
    unreproduced_requirements: tuple[str, ...] = ()
    """A sentence for each build requirement that did not come out the same."""

    @property
    def reproduced(self) -> bool:
        wheel = self.record.wheel
        return bool(wheel and self.sha256 == wheel.sha256) and not self.unreproduced_requirements

    @property
    def explanation(self) -> str:
        """What is known of why the wheel was not reproduced."""
        if self.sha256 is None or self.reproduced:
            return ""
        return " ".join([*self.unreproduced_requirements, explain_difference(self.record)]).strip()

    @property
    def passed(self) -> bool:
        """Whether all that was checked is as the record says."""
        return not self.altered and (self.sha256 is None or self.reproduced)


@dataclass(frozen=True)
class Checks:
    """What to check, and with what."""

    settings: Settings
    verifier: Verifier | None = None
    rebuild: bool = True
    cancel: threading.Event | None = None


def verify_file(path: Path, checks: Checks, emit: Emit) -> Verification:
    """Check the record, or the export of one record, at `path`."""
    settings = checks.settings
    with Cache(settings.cache_dir) as cache, open_location(path, cache, settings) as location:
        if location.path.is_dir():
            raise UsageError(f"{path} is a whole wheelhouse.", hint="Name one of its records.")
        return verify_record(location, checks, emit)


def verify_record(location: Location, checks: Checks, emit: Emit) -> Verification:
    """Check a record. Nothing in it is acted on before its signature has been checked."""
    data, envelope = read_record_bytes(location.path), envelope_of(location.path)
    if checks.verifier:
        checks.verifier.check(envelope, {location.shown: hashlib.sha256(data).hexdigest()})
    record = parse_record(data, location.shown)
    wheel = require_built(record, location.shown)
    names = (wheel.filename, *wheel.aliases)
    present = [path for name in names if (path := location.beside / name).is_file()]
    altered = tuple(path for path in present if sha256_of(path) != wheel.sha256)
    result = Verification(record, None, altered=altered, signed=bool(checks.verifier))
    if checks.rebuild and not (altered and checks.verifier):
        return _with_rebuild(result, wheel, location, checks, emit)
    if not (present or wheel.sha256 in location.packed):
        hint = "Put it there, or leave out --no-rebuild."
        raise Missing(f"{wheel.filename} is not beside {location.shown}.", hint=hint)
    return result


def _with_rebuild(
    result: Verification, wheel: Wheel, location: Location, checks: Checks, emit: Emit
) -> Verification:
    from builder.reproduce.pinned import PinnedFiles
    from builder.reproduce.rebuild import (
        UNREPRODUCED_REQUIREMENT,
        rebuild,
        require_pinned,
        target_of,
    )

    record, settings = result.record, checks.settings
    require_pinned(record, location.shown)
    if any(each.allow_network for each in with_nested(record)) and not settings.allow_network:
        raise UsageError(
            f"The build in {location.shown} could reach the network, "
            "so its record cannot pin all of it.",
            hint="Pass --allow-network to try it again all the same.",
        )
    others: list[str] = []

    def listen(event: Event) -> None:
        emit(event)
        while isinstance(event, Nested):
            event = event.event
        if isinstance(event, Warned) and event.kind == UNREPRODUCED_REQUIREMENT:
            others.append(event.message)

    with open_context(settings, target_of(record), cancel=checks.cancel) as ctx:
        files = PinnedFiles(ctx.cache, ctx.fetcher, settings, location.beside)
        sha256 = rebuild(ctx, record, files, listen).sha256
        result = replace(result, sha256=sha256, unreproduced_requirements=tuple(others))
        if sha256 == wheel.sha256:
            return result
        built = ctx.cache.path_of(sha256)
        original = files.at_hand(wheel.filename, wheel.sha256)
        differences = compare(wheel.members, original, built, settings)
        report = (original and diffoscope(original, built)) or ()
        return replace(result, differences=tuple(differences), report=tuple(report))
