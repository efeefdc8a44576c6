"""Packs a record or a whole wheel folder, with every input, for checking with no network."""

from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

from builder.cache.store import Cache
from builder.errors import BuilderError
from builder.events import Emit, Noted, ignore
from builder.index.fetcher import Fetcher
from builder.records.archive import FOLDER, RECORD, Location, open_location, write_archive
from builder.records.folder import envelope_of, wheel_folders
from builder.records.model import Record
from builder.records.storage import parse_record, read_record_bytes, require_built
from builder.reproduce.pinned import PinnedFiles
from builder.reproduce.rebuild import require_pinned
from builder.reproduce.verify import Checks
from builder.reproduce.verify_folder import Status, verify_folder
from builder.settings import Settings
from builder.util.text import listed


def export(path: Path, destination: Path, settings: Settings, emit: Emit) -> int:
    """Write the archive, and return for how many wheels it is."""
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
            record = _read(each, emit)
            assert record.wheel
            is_packed = each.beside / record.wheel.filename in named.values()
            pinned = PinnedFiles(cache, fetcher, settings, each.beside).everything(record, emit)
            inputs += (f for f in pinned if not (is_packed and f.name == record.wheel.sha256))
        write_archive(destination, named, inputs)
    return count


def _read(location: Location, emit: Emit) -> Record:
    record = parse_record(read_record_bytes(location.path), location.shown)
    require_built(record, location.shown)
    require_pinned(record, location.shown)
    if record.source and record.source.ignored:
        emit(Noted(f"The archive holds files that git ignores: {listed(record.source.ignored)}."))
    return record


def _contents(
    location: Location, settings: Settings, emit: Emit
) -> tuple[list[Location], list[Path], int]:
    """List a sound folder's records, then its other files, and count the wheels."""
    checks = Checks(settings, rebuild=False)
    verdicts = list(verify_folder(location, checks, lambda _: nullcontext(ignore)))
    if strays := [each.path.name for each in verdicts if each.status is Status.UNLISTED]:
        emit(Noted(f"Left out, since no record and no lock lists them: {listed(strays)}."))
    verdicts = [each for each in verdicts if each.status is not Status.UNLISTED]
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
    count = sum(each.path.suffix == ".whl" for each in verdicts)
    return [each.record for each in verdicts if each.record], others, count


def _with_envelopes(paths: list[Path]) -> Iterator[Path]:
    for path in paths:
        yield from filter(Path.is_file, (path, envelope_of(path)))
