"""Makes a wheelhouse in a staging folder, and only then changes the user's folder."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.utils import parse_wheel_filename

from builder.pipeline.context import BuildContext
from builder.provenance.files import names_below, sign_wheelhouse, signer_for
from builder.records.folder import LOCKS, PINS, WheelFolder
from builder.records.lock import lock_text, pins_text
from builder.records.wheelhouse import Tested, Wheelhouse
from builder.resolve.graph import kernels_of
from builder.tree.request import Request
from builder.tree.schedule import Observer
from builder.util.text import listed
from builder.wheelhouse.assembly import assemble
from builder.wheelhouse.debs import stage_debs
from builder.wheelhouse.folder import Destination, earlier_wheelhouse
from builder.wheelhouse.reporter import Reporter
from builder.wheelhouse.testing import run_test
from builder.wheelhouse.updates import held_back, what_is_kept


def make_wheelhouse(
    request: Request, ctx: BuildContext, observer: Observer, destination: Destination
) -> Wheelhouse:
    """Gather, check, test, lock and sign. A failure leaves an earlier wheelhouse as it was."""
    settings, folder = ctx.settings, destination.folder
    earlier = earlier_wheelhouse(folder.path, may_be_damaged=settings.upgrade)
    for text in what_is_kept(request, earlier):
        observer.note(text)
    with Reporter(observer, move_failure=destination.take_failure) as reporter:
        house = assemble(request, earlier, ctx, reporter, destination.staging)
        house.earlier = earlier or request.lock
        if not house.failures:
            # Debian packages that an earlier run has put there must go with the new wheels.
            if settings.with_debs or folder.debs_index:
                house.debs = house.folder / stage_debs(house, ctx, observer, destination)
            if settings.test_command:
                house.test = run_test(house, request, ctx, observer)
        # Wheels that fail their test replace only others that have failed theirs.
        is_worse = house.failures or (house.has_failed and not (earlier and earlier.has_failed))
        if is_worse and folder.lock_file:
            _leave_as_it_was(house, destination, observer)
            return house
        if house.failures:
            destination.take_unfinished()
            observer.note("No lock was written. Mend what failed and run again: the rest is kept.")
        else:
            _write_locks(house, request, ctx, destination)
            destination.take_wheelhouse(house, earlier)
            for text in (*held_back(house, request), *_leftovers(house, folder, ctx)):
                observer.note(text)
        _point_to(folder.path, house)
        reporter.members = house.members
    return house


def _write_locks(
    house: Wheelhouse, request: Request, ctx: BuildContext, destination: Destination
) -> None:
    """Stage the lock and the pins, and sign the folder unless its test has failed."""
    platform, folder, named = ctx.target.platform, destination.folder, request.lock
    house.platform, described = platform, house
    # A test of the same wheels still holds.
    if named and named.test and not house.test and pins_text(named) == pins_text(house):
        described = house if named.has_failed else replace(house, test=named.test)
    house.lock = house.folder / destination.name_for(LOCKS, folder.lock_file)
    house.pins = house.folder / destination.name_for(PINS, folder.pins_file)
    machines = [each.machine for each in kernels_of(platform)]
    house.lock.write_bytes(lock_text(described, platform, machines).encode())
    house.pins.write_bytes(pins_text(house).encode())
    if (signer := signer_for(ctx.settings)) and not house.has_failed:
        sign_wheelhouse(signer, house, house.lock)


def _leave_as_it_was(house: Wheelhouse, destination: Destination, observer: Observer) -> None:
    """Put nothing in the folder but the log of a failed test."""
    path = destination.folder.path
    if house.test and (log := house.test.log):
        copy = path / f"{log.stem}.failed.log"
        destination.take({copy: log})
        house.test = replace(house.test, log=copy)
    house.folder, house.debs = path, None
    observer.note(
        f"The wheelhouse in {path} stays as it was. To look at the new wheels, use another -w."
    )


def _point_to(folder: Path, house: Wheelhouse) -> None:
    """Have a wheelhouse name the copies of its staged files."""

    def moved(path: Path | None) -> Path | None:
        return path and folder / path.relative_to(house.folder)

    house.lock, house.pins, house.debs = map(moved, (house.lock, house.pins, house.debs))
    house.test = house.test and Tested(house.test.run, house.test.failure, moved(house.test.log))
    for member in house.members:
        member.record_file = moved(member.record_file)
    house.folder = folder


def _leftovers(house: Wheelhouse, folder: WheelFolder, ctx: BuildContext) -> Iterator[str]:
    """Name the files that will be in the way, and that are not ours to remove."""
    staged = names_below(house.folder)
    others = [path.name for path in folder.wheels if path.name not in staged]
    if rivals := list(_of_projects(others, house.by_name)):
        yield f"{folder.path} also holds {listed(rivals)}. Remove them, or install from the lock."
    recorded = {path.name for path in folder.own_files()} if others else set()
    if unlisted := [name for name in others if name not in recorded]:
        yield (
            f"Neither the new lock nor a record lists {listed(unlisted)}. "
            f"`builder verify` fails until they are removed from {folder.path}."
        )
    elif ctx.settings.sign_key and not house.has_failed:
        unsigned = sorted({*names_below(folder.path)} - {*staged})
        if unsigned:
            yield f"`builder verify --key` will refuse these other files: {listed(unsigned, 5)}."


def _of_projects(filenames: Collection[str], projects: Collection[str]) -> Iterator[str]:
    for filename in filenames:
        with suppress(ValueError):
            if parse_wheel_filename(filename)[0] in projects:
                yield filename
