"""The canonical form of a wheel. Records pin its bytes, so it can never change."""

import base64
import io
import re
from collections.abc import Mapping
from pathlib import Path

from builder.cache.store import Cache
from builder.records.model import Wheel
from builder.util.files import atomic_write
from builder.wheels.archive import WheelArchive
from builder.wheels.zipwriter import Written, ZipWriter


def store(
    wheel: WheelArchive, cache: Cache, *, timestamp: int, replaced: Mapping[str, bytes] = {}
) -> Wheel:
    """Put a wheel's canonical form in the cache."""
    with cache.scratch("wheel") as folder:
        members = rewrite(wheel, folder / "wheel", timestamp=timestamp, replaced=replaced)
        path = cache.add_file(folder / "wheel", move=True)
    size = path.stat().st_size
    return Wheel(filename=wheel.filename, size=size, sha256=path.name, members=members)


def rewrite(
    wheel: WheelArchive, destination: Path, *, timestamp: int, replaced: Mapping[str, bytes] = {}
) -> dict[str, str]:
    """Write `wheel` with fixed order, time, modes and RECORD; return each member's sha256.

    `replaced` has other contents for some members.
    """
    record = f"{wheel.dist_info}/RECORD"
    # A signature of the old RECORD would not hold for the new one.
    names = set(wheel.names) - {record, f"{record}.jws", f"{record}.p7s"}
    members: dict[str, Written] = {}
    with atomic_write(destination) as file:
        writer = ZipWriter(file, timestamp)
        for name in sorted(names, key=lambda name: (wheel.in_dist_info(name), name)):
            size = len(replaced[name]) if name in replaced else wheel.size(name)
            with io.BytesIO(replaced[name]) if name in replaced else wheel.open(name) as content:
                members[name] = writer.add(
                    name, content, size=size, executable=wheel.is_executable(name)
                )
        rows = [*(_row(name, written) for name, written in members.items()), f"{_cell(record)},,\n"]
        text = "".join(rows).encode()
        members[record] = writer.add(record, io.BytesIO(text), size=len(text), executable=False)
        writer.finish()
    return {name: written.sha256.hex() for name, written in members.items()}


def _row(name: str, written: Written) -> str:
    digest = base64.urlsafe_b64encode(written.sha256).rstrip(b"=").decode()
    return f"{_cell(name)},sha256={digest},{written.size}\n"


def _cell(text: str) -> str:
    # What the csv module quotes differs between versions of Python.
    return '"' + text.replace('"', '""') + '"' if re.search(r'[,"\r\n]', text) else text
