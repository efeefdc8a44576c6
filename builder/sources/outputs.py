"""The files that builder itself wrote into a wheel folder, which are no part of a project."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from builder.errors import UsageError
from builder.records.folder import RECORD_SUFFIX, WheelFolder, envelope_of, has_our_header
from builder.records.lock import read_lock
from builder.records.storage import read_record


def outputs_in(path: Path) -> Iterator[Path]:
    """Yield what records and locks of ours account for, here and in each target's subfolder."""
    for folder in (path, *filter(Path.is_dir, path.glob("*"))):
        for file in folder.glob(f"*{RECORD_SUFFIX}"):
            with suppress(UsageError):
                record = read_record(file)
                log = file.with_name(file.name.removesuffix(RECORD_SUFFIX) + ".log")
                yield from (file, log, envelope_of(file), folder / f"test-{record.target}.log")
                if wheel := record.wheel:
                    yield from (folder / name for name in (wheel.filename, *wheel.aliases))
        for file in filter(has_our_header, (*folder.glob("pylock*.toml*"), *folder.glob("pins*"))):
            yield from (file, envelope_of(file))
            with suppress(UsageError):
                house = read_lock(file)
                yield folder / f"test-{house.target}.log"
                for wheel in (member.wheel for member in house.members):
                    yield from (folder / name for name in (wheel.filename, *wheel.aliases))
        if index := WheelFolder(folder).debs_index:
            with suppress(UsageError):
                yield from (index, *WheelFolder(folder).read_debs())
