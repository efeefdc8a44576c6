"""Packs a record or a whole wheel folder, with every input, for checking with no network."""

import os
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path, PurePath

from builder.cache.store import Cache
from builder.errors import BuilderError, UsageError
from builder.events import Emit, Noted, ignore
from builder.index.fetcher import Fetcher
from builder.provenance.envelope import read_claim
from builder.provenance.files import names_below
from builder.records.archive import (
    FOLDER,
    RECORD,
    Location,
    is_export,
    open_location,
    write_archive,
)
from builder.records.folder import envelope_of, wheel_folders
from builder.records.model import Record
from builder.records.storage import parse_record, read_record_bytes, require_built, with_nested
from builder.reproduce.pinned import PinnedFiles
from builder.reproduce.rebuild import require_pinned
from builder.reproduce.verify import Checks
from builder.reproduce.verify_folder import Status, verify_folder
from builder.settings import Settings
from builder.sources.work_tree import is_secret
from builder.util.archives import tar_members
from builder.util.files import sha256_of
from builder.util.text import listed


def export(
    path: Path, destination: Path, settings: Settings, emit: Emit, *, untracked: bool = False
) -> int:
    """Write the archive, and return for how many wheels it is.

    A project folder's files that git does not track are refused, unless `untracked` allows them.
    """
    if os.path.isfile(destination) and destination.stat().st_size and not is_export(destination):
        message = f"{destination} is there already, and is not an export."
        raise UsageError(message, hint="Name another file with -o.")
    with (
        Cache(settings.cache_dir) as cache,
        Fetcher(settings, cache) as fetcher,
        open_location(path, cache, settings) as location,
    ):
        if location.path.is_dir():
            records, others, count = _contents(location, settings, emit)
            files = _with_envelopes([*(each.path for each in records), *others])
            named = {f"{FOLDER}/{file.relative_to(location.path)}": file for file in files}
        else:
            records, count = [location], 1
            names = (RECORD, envelope_of(Path(RECORD)).name)
            named = dict(zip(names, _with_envelopes([location.path]), strict=False))
        inputs: list[Path] = []
        for each in records:
            record = parse_record(read_record_bytes(each.path), each.shown)
            wheel = require_built(record, each.shown)
            require_pinned(record, each.shown)
            pinned = PinnedFiles(cache, fetcher, settings, each.beside)
            _check_private(record, pinned, emit, allowed=untracked)
            is_packed = each.beside / wheel.filename in named.values()
            needed = pinned.everything(record, emit)
            inputs += (file for file in needed if not (is_packed and file.name == wheel.sha256))
        write_archive(destination, named, inputs)
    return count


def _check_private(record: Record, pinned: PinnedFiles, emit: Emit, *, allowed: bool) -> None:
    """Refuse a packed folder with files that its owner has not shared through git."""
    for each in with_nested(record):
        if not (source := each.source) or source.url:
            continue
        names = {*source.ignored, *source.untracked}
        # Outside a repository, and in an older record, only its name gives a secret away.
        if not source.commit and source.filename.endswith(".tar"):
            members = tar_members(pinned.get(source.filename, None, source.sha256))
            paths = (PurePath(member.name.partition("/")[2]) for member, _ in members)
            names.update(
                str(path) for path in paths if path.suffix != ".pem" and is_secret(Path(path))
            )
        if names and not allowed:
            raise BuilderError(
                f"The source of {each.package} holds files that may be private: "
                f"{listed(sorted(names))}.",
                hint="Commit or remove them and build again, or pass --include-untracked.",
            )
        if names:
            emit(Noted(f"The archive holds files that may be private: {listed(sorted(names))}."))


def _contents(
    location: Location, settings: Settings, emit: Emit
) -> tuple[list[Location], list[Path], int]:
    """List a sound folder's records, then its other files, and count the wheels."""
    checks = Checks(settings, rebuild=False)
    verdicts = list(verify_folder(location, checks, lambda _: nullcontext(ignore)))
    if strays := [each.path.name for each in verdicts if each.status is Status.UNLISTED]:
        emit(Noted(f"Left out, since no record and no lock lists them: {listed(strays)}."))
    # The export of a failed test may serve to find its cause, and `verify` tells of it there too.
    verdicts = [e for e in verdicts if e.status not in (Status.UNLISTED, Status.TEST_FAILED)]
    problems = [f"{each.path.name}: {each.status}" for each in verdicts if each.exit_status]
    if problems or not verdicts:
        raise BuilderError(
            f"{location.shown} is not as `builder run` left it."
            if problems
            else f"{location.shown} has no built wheel.",
            lines=problems,
            hint="`builder verify --no-rebuild` says more.",
        )
    others = []
    for verdict in verdicts:
        wheel = verdict.verification and verdict.verification.record.wheel
        others += [verdict.path, *map(verdict.path.with_name, wheel.aliases if wheel else ())]
    for folder in wheel_folders(location.path):
        others += filter(None, (folder.lock_file, folder.pins_file, *folder.read_debs()))
        others += _signed_with(folder.lock_file) if folder.lock_file else ()
    count = sum(each.path.suffix == ".whl" for each in verdicts)
    return [each.record for each in verdicts if each.record], others, count


def _signed_with(lock: Path) -> Iterator[Path]:
    """Yield the files that the lock's statement names, since it holds only with them all."""
    signed = claim.files if (claim := read_claim(envelope_of(lock))) else {}
    for name in filter(signed.__contains__, names_below(lock.parent)):
        if (path := lock.parent / name).is_file() and sha256_of(path) == signed[name]:
            yield path


def _with_envelopes(paths: list[Path]) -> Iterator[Path]:
    for path in paths:
        yield from filter(Path.is_file, (path, envelope_of(path)))
