"""What a wheel folder holds, as `builder run` leaves it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from builder.errors import UsageError
from builder.platforms import Word
from builder.records.model import DebianPackage, Filename
from builder.records.recipe import PackageName, Sha256
from builder.util.metadata import parse_headers
from builder.util.userfiles import convert, read_text, read_toml

HEADER = "# Written by builder"
DEBS_INDEX = "debs/Packages"
RECORD_SUFFIX = ".record.json"
ENVELOPE_SUFFIX = ".intoto.jsonl"

# Ours have the longer names if the usual ones were taken.
_LOCKS = ("pylock.wheelhouse.toml", "pylock.toml")
_PINS = ("pins.wheelhouse.txt", "pins.txt")


class NeededPackage(msgspec.Struct, frozen=True, omit_defaults=True):
    """A Debian package that a wheel needs, as far as it is known."""

    name: PackageName
    version: str | None = None
    architecture: Word | None = None
    sha256: Sha256 | None = None

    @classmethod
    def of(cls, name: str, known: DebianPackage | None) -> "NeededPackage":
        return cls(name, known.version, known.architecture, known.sha256) if known else cls(name)


class LockNote(msgspec.Struct, frozen=True, omit_defaults=True):
    """The `tool.builder` table of a package in a wheelhouse's lock."""

    built: bool = False
    apt: tuple[NeededPackage, ...] = ()


@dataclass(frozen=True)
class LockedWheel:
    sha256: str
    note: LockNote


@dataclass(frozen=True)
class WheelhouseLock:
    target: str
    wheels: dict[str, LockedWheel]
    """By file name."""


@dataclass(frozen=True)
class WheelFolder:
    path: Path

    @property
    def record_files(self) -> list[Path]:
        failed = f".failed{RECORD_SUFFIX}"
        return [path for path in self._files(RECORD_SUFFIX) if not path.name.endswith(failed)]

    @property
    def wheels(self) -> list[Path]:
        return self._files(".whl")

    @property
    def lock_file(self) -> Path | None:
        return self._own(_LOCKS)

    @property
    def pins_file(self) -> Path | None:
        return self._own(_PINS)

    @property
    def foreign_locks(self) -> list[Path]:
        """The files that are named like our lock or pins, and are not in use as those."""
        named = (path for names in (_LOCKS, _PINS) for path in map(self.path.joinpath, names))
        return [p for p in named if p.is_file() and p not in (self.lock_file, self.pins_file)]

    @property
    def debs_index(self) -> Path | None:
        return path if (path := self.path / DEBS_INDEX).is_file() else None

    def read_debs(self) -> dict[Path, NeededPackage]:
        """List the Debian packages that --with-debs has put in the folder."""
        if not (index := self.debs_index):
            return {}
        debs = {}
        for stanza in filter(str.strip, read_text(index).split("\n\n")):
            fields = {key.lower(): value for key, value in parse_headers(stanza.encode()).items()}
            fields["filename"] = fields.get("filename", "").removeprefix("./")
            deb = convert(fields, _Deb, index)
            package = NeededPackage(deb.package, deb.version, deb.architecture, deb.sha256)
            debs[index.with_name(deb.filename)] = package
        return debs

    def read_lock(self) -> WheelhouseLock | None:
        if not (path := self.lock_file):
            return None
        lock = convert(read_toml(path), _Lock, path)
        wheels = {
            wheel.name: LockedWheel(wheel.hashes.sha256, package.note)
            for package in lock.packages
            for wheel in package.wheels
        }
        return WheelhouseLock(lock.tool.builder.target, wheels)

    def _files(self, suffix: str) -> list[Path]:
        # macOS leaves a ._NAME beside each file that it copies to a stick.
        named = (path for path in self.path.glob(f"*{suffix}") if not path.name.startswith("._"))
        return sorted(filter(Path.is_file, named))

    def _own(self, names: tuple[str, ...]) -> Path | None:
        paths = map(self.path.joinpath, names)
        ours = (path for path in paths if path.is_file() and read_text(path).startswith(HEADER))
        return next(ours, None)


def wheel_folders(path: Path) -> list[WheelFolder]:
    """List a folder, and the subfolders that a run for several targets has filled."""
    folders = [WheelFolder(path), *_filled_subfolders(path)]
    if found := [each for each in folders if each.record_files or each.wheels or each.lock_file]:
        return found
    raise UsageError(f"{path} has no records and no wheels.", hint="Name the --wheel-dir of a run.")


def envelope_of(path: Path) -> Path:
    """Return where the signed provenance of a record or a lock belongs."""
    return path.with_name(path.stem.removesuffix(".record") + ENVELOPE_SUFFIX)


def _filled_subfolders(path: Path) -> Iterator[WheelFolder]:
    for folder in map(WheelFolder, sorted(filter(Path.is_dir, path.iterdir()))):
        if folder.record_files or folder.lock_file:
            yield folder


class _Deb(msgspec.Struct):
    package: PackageName
    version: str
    architecture: Word
    filename: Filename
    sha256: Sha256


class _Hashes(msgspec.Struct):
    sha256: Sha256


class _Wheel(msgspec.Struct):
    name: Filename
    hashes: _Hashes


class _PackageTools(msgspec.Struct):
    builder: LockNote


class _Package(msgspec.Struct):
    wheels: list[_Wheel]
    sdist: Any = None
    tool: _PackageTools | None = None

    @property
    def note(self) -> LockNote:
        return self.tool.builder if self.tool else LockNote(built=self.sdist is not None)


class _Target(msgspec.Struct):
    target: Word


class _Tools(msgspec.Struct):
    builder: _Target


class _Lock(msgspec.Struct):
    packages: list[_Package]
    tool: _Tools
