"""A wheelhouse's `pylock.toml`, and the same pins for a pip that cannot read one."""

from pathlib import Path

from builder.pipeline.context import BuildContext
from builder.provenance.envelope import Signer
from builder.provenance.files import sign_lock
from builder.records.lock import lock_text, pins_text
from builder.records.wheelhouse import Wheelhouse
from builder.resolve.graph import kernels_of
from builder.util.files import atomic_write
from builder.wheelhouse.folder import LOCK, PINS, place_for


def write_locks(house: Wheelhouse, ctx: BuildContext, signer: Signer | None) -> None:
    """Write the lock, the pins and, with a `signer`, the provenance of both."""
    platform = ctx.target.platform
    machines = [each.machine for each in kernels_of(platform)]
    house.platform = platform
    house.lock = _write(house, LOCK, lock_text(house, platform, machines))
    house.pins = _write(house, PINS, pins_text(house))
    wheels = {each.wheel.filename: each.wheel.sha256 for each in house.members}
    sign_lock(signer, [house.lock, house.pins], wheels, house.target)


def _write(house: Wheelhouse, name: str, text: str) -> Path:
    path = place_for(house.folder, name)
    with atomic_write(path) as file:
        file.write(text.encode())
    return path
