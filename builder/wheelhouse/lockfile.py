"""A wheelhouse's `pylock.toml`, and the same pins for a pip that cannot read one."""

from collections.abc import Mapping
from pathlib import Path

import msgspec
import tomli_w
from packaging.markers import Marker
from packaging.pylock import Package, PackageSdist, PackageWheel, Pylock
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_sdist_filename
from packaging.version import Version

from builder.pipeline.context import BuildContext
from builder.pipeline.debian_packages import needed_packages
from builder.provenance.envelope import Signer
from builder.provenance.files import sign_lock
from builder.records.folder import HEADER, LockNote, NeededPackage
from builder.records.model import DebianPackage
from builder.resolve.graph import kernels_of
from builder.util.files import atomic_write
from builder.wheelhouse.folder import LOCK, PINS, place_for
from builder.wheelhouse.model import Member, Wheelhouse


def write_locks(house: Wheelhouse, ctx: BuildContext, signer: Signer | None) -> None:
    """Write the lock, the pins and, with a `signer`, the provenance of both."""
    names = {name for each in house.members if not each.record for name in each.apt_dependencies}
    debian = {package.name: package for package in needed_packages(ctx, names)}
    house.lock, house.pins = _write_lock(house, debian), _write_pins(house)
    wheels = {each.wheel.filename: each.wheel.sha256 for each in house.members if each.wheel}
    sign_lock(signer, [house.lock, house.pins], wheels, house.target.name)


def _write_lock(house: Wheelhouse, debian: Mapping[str, DebianPackage]) -> Path:
    platform = house.target.platform
    machines = " ".join(each.machine for each in kernels_of(platform))
    ours: dict[str, object] = {"target": house.target.name, "apt": house.apt_dependencies}
    if house.test:
        run = house.test.run
        ours["test"] = {"command": run.command, "requires": run.requires, "status": run.status}
    lock = Pylock(
        lock_version=Version("1.0"),
        environments=[Marker(f'sys_platform == "linux" and platform_machine in "{machines}"')],
        requires_python=SpecifierSet(f"=={platform.python_series}.*"),
        created_by="builder",
        packages=[_package(member, debian) for member in house.members],
        tool={"builder": ours},
    )
    return _write(house, LOCK, tomli_w.dumps(lock.to_dict()))


def _write_pins(house: Wheelhouse) -> Path:
    lines = (
        f"{member.name}=={member.version} --hash=sha256:{member.wheel.sha256}\n"
        for member in house.members
        if member.wheel
    )
    return _write(house, PINS, "".join(lines))


def _package(member: Member, debian: Mapping[str, DebianPackage]) -> Package:
    wheel, source = member.wheel, member.record and member.record.source
    assert wheel and member.version
    version, sdist = Version(member.version), None
    # An archive whose name is not the release's does not count as an sdist in a lock.
    if source and source.url and _is_sdist_name(source.filename, member.name, version):
        sdist = PackageSdist(name=source.filename, url=source.url, hashes={"sha256": source.sha256})
    # What a published wheel needs is written nowhere else.
    apt = tuple(NeededPackage.of(name, debian.get(name)) for name in member.apt_dependencies)
    note = LockNote(built=True) if member.record else LockNote(apt=apt)
    return Package(
        name=canonicalize_name(member.name),
        version=version,
        sdist=sdist,
        tool={"builder": msgspec.to_builtins(note)} if note != LockNote() else None,
        wheels=[
            PackageWheel(
                name=wheel.filename,
                path=wheel.filename,
                size=wheel.size,
                hashes={"sha256": wheel.sha256},
            )
        ],
    )


def _is_sdist_name(filename: str, name: str, version: Version) -> bool:
    try:
        return parse_sdist_filename(filename) == (name, version)
    except ValueError:
        return False


def _write(house: Wheelhouse, name: str, text: str) -> Path:
    path = place_for(house.folder, name)
    with atomic_write(path) as file:
        file.write(f"{HEADER} for {house.target.name}.\n{text}".encode())
    return path
