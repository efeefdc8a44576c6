"""A wheelhouse's `pylock.toml`, and the same pins for a pip that cannot read one."""

from pathlib import Path

import tomli_w
from packaging.markers import Marker
from packaging.pylock import Package, PackageSdist, PackageWheel, Pylock
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_sdist_filename
from packaging.version import Version

from builder.util.files import atomic_write
from builder.wheelhouse.folder import HEADER, LOCK, PINS, place_for
from builder.wheelhouse.model import Member, Wheelhouse
from builder.wheelhouse.request import kernels_of


def write_lock(house: Wheelhouse) -> Path:
    platform = house.target.platform
    machines = " ".join(each.machine for each in kernels_of(platform))
    lock = Pylock(
        lock_version=Version("1.0"),
        environments=[Marker(f'sys_platform == "linux" and platform_machine in "{machines}"')],
        requires_python=SpecifierSet(f"=={platform.python_series}.*"),
        created_by="builder",
        packages=list(map(_package, house.members)),
        tool={"builder": {"target": house.target.name, "apt": house.apt_dependencies}},
    )
    return _write(house, LOCK, tomli_w.dumps(lock.to_dict()))


def write_pins(house: Wheelhouse) -> Path:
    lines = (
        f"{member.name}=={member.version} --hash=sha256:{member.wheel.sha256}\n"
        for member in house.members
        if member.wheel
    )
    return _write(house, PINS, "".join(lines))


def _package(member: Member) -> Package:
    wheel, source = member.wheel, member.record and member.record.source
    assert wheel and member.version
    version, sdist = Version(member.version), None
    # An archive whose name is not the release's does not count as an sdist in a lock.
    if source and source.url and _is_sdist_name(source.filename, member.name, version):
        sdist = PackageSdist(name=source.filename, url=source.url, hashes={"sha256": source.sha256})
    return Package(
        name=canonicalize_name(member.name),
        version=version,
        sdist=sdist,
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
