"""What a wheel folder holds, as `builder run` leaves it."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from builder.errors import UsageError
from builder.platforms import Word
from builder.records.inputs import inputs_of
from builder.records.lock import HEADER, read_lock
from builder.records.model import Filename, Record, Wheel
from builder.records.recipe import PackageName, Sha256
from builder.records.storage import read_record
from builder.records.wheelhouse import VENV_PACKAGE, Member, NeededPackage, Wheelhouse, needs_of
from builder.util.files import sha256_of
from builder.util.metadata import parse_headers
from builder.util.userfiles import convert, read_text

RECORD_SUFFIX = ".record.json"
ENVELOPE_SUFFIX = ".intoto.jsonl"
FAILED_SUFFIXES = (f".failed{RECORD_SUFFIX}", ".failed.log")

# Ours take the second name where a file of the user's has the first.
LOCKS = ("pylock.toml", "pylock.wheelhouse.toml")
PINS = ("pins.txt", "pins.wheelhouse.txt")
DEBS_INDEXES = ("debs/Packages", "debs.wheelhouse/Packages")

# Debian's own tools write more hashes, and go on with other fields.
_OUR_STANZA = re.compile(r"(?s)Package: .*\nFilename: \./[^/\n]+\nSize: \d+\nSHA256: \w+\s*")
_CREATED_BY_US = re.compile(r"""(?m)^\s*created-by\s*=\s*["']builder["']""")
_LOG = re.compile(rb"\d{4}-\d\d-\d\dT[\d:]{8},\d{3} ")
_OUR_LINE = re.compile(
    _LOG.pattern + rb" *(Using (a sandbox|cached wheel) for |ERROR: \[[a-z-]+\] )"
)


@dataclass(frozen=True)
class WheelFolder:
    path: Path

    @property
    def record_files(self) -> list[Path]:
        return [p for p in self._files(RECORD_SUFFIX) if not p.name.endswith(FAILED_SUFFIXES)]

    @property
    def wheels(self) -> list[Path]:
        return self._files(".whl")

    @property
    def lock_file(self) -> Path | None:
        return self._own(LOCKS, has_our_header)

    @property
    def old_locks(self) -> list[Path]:
        return self._set_aside(LOCKS)

    @property
    def pins_file(self) -> Path | None:
        return self._own(PINS, has_our_header)

    @property
    def debs_index(self) -> Path | None:
        return self._own(DEBS_INDEXES, _is_our_index)

    def read(self, targets: Collection[str] = ()) -> Wheelhouse:
        """Return the wheelhouse of the lock or, with no lock, of each project's newest record.

        Among records for several targets, it is for one of `targets`, or else for the newest's.
        """
        if self.lock_file:
            return self.with_records(read_lock(self.lock_file))
        records = dict(sorted(self.built(), key=lambda each: os.path.getmtime(each[0])))
        if not records:
            inner = ", ".join(str(each.path) for each in self.subfolders())
            hint = f"Name one of: {inner}." if inner else "Fill it with `builder run`."
            raise UsageError(f"{self.path} has no wheels of ours.", hint=hint)
        newest_first = [record.target for record in reversed(records.values())]
        target = next((name for name in newest_first if name in targets), newest_first[0])
        members = {
            record.package: Member.of_build(record, path, reused=True)
            for path, record in records.items()
            if record.target == target
        }
        return Wheelhouse(target, self.path, [members[name] for name in sorted(members)])

    def records(self) -> Iterator[tuple[Path, Record]]:
        """Yield each sound record, of a failure too."""
        for path in self._files(RECORD_SUFFIX):
            with suppress(UsageError):
                yield path, read_record(path)

    def built(self) -> Iterator[tuple[Path, Record]]:
        """Yield each sound record whose wheel is here."""
        for path, record in self.records():
            if record.wheel and (self.path / record.wheel.filename).is_file():
                yield path, record

    def own_files(self) -> set[Path]:
        """List what builder can show that it wrote here, and nobody has changed since."""
        named = filter(None, (self.lock_file, self.pins_file, self.debs_index))
        own = {*named, *self._set_aside((*LOCKS, *PINS)), *self.locked_wheels()}
        for path, record in self.records():
            own |= self.files_of(path, record)
        with suppress(UsageError):
            own.update(p for p, deb in self.read_debs().items() if _has(p, deb.sha256))
        own.update(log for log in self.path.glob("test-*.log") if _head(log).startswith(b"$ "))
        signed = map(self.path.joinpath, (*LOCKS, *DEBS_INDEXES))
        return own | set(filter(is_our_envelope, map(envelope_of, signed)))

    def files_of(self, record_file: Path, record: Record) -> set[Path]:
        """List a record here, and what is left of its build's log, signature and wheel."""
        own = {record_file, *self._with_hash([record.wheel] if record.wheel else [])}
        own.update(log for log in [log_of(record_file)] if _LOG.match(_head(log)))
        return own | set(filter(is_our_envelope, [envelope_of(record_file)]))

    def locked_wheels(self) -> set[Path]:
        """List the wheels that have the hashes of our lock or pins, or of a lock set aside."""
        wheels: list[Wheel] = []
        for lock in filter(None, (self.lock_file, *self.old_locks)):
            with suppress(UsageError):
                wheels += (member.wheel for member in read_lock(lock).members)
        # The pins still tell of the earlier wheels when git has brought a newer lock.
        pinned = read_text(self.pins_file) if self.pins_file else ""
        known = self._with_hash(wheels)
        others = (path for path in self.wheels if pinned and path not in known)
        return known | {path for path in others if sha256_of(path) in pinned}

    def with_records(self, house: Wheelhouse) -> Wheelhouse:
        """Give each built member its record, if that is here. It tells what an older lock omits."""
        records = {r.wheel.sha256: (path, r) for path, r in self.built() if r.wheel}
        for member in house.members:
            if member.is_built and member.wheel.sha256 in records:
                member.record_file, member.record = records[member.wheel.sha256]
                if not member.inputs:
                    member.inputs, member.needs = inputs_of(member.record), needs_of(member.record)
                    member.warnings = list(member.record.warnings)
                    member.source = member.inputs.source if member.inputs else member.source
                    house.platform = house.platform or member.record.platform
        return house

    def read_debs(self) -> dict[Path, NeededPackage]:
        """List the Debian packages that --with-debs has put in the folder."""
        if not (index := self.debs_index):
            return {}
        debs = {}
        for stanza in _stanzas(index):
            fields = {key.lower(): value for key, value in parse_headers(stanza.encode()).items()}
            fields["filename"] = fields.get("filename", "").removeprefix("./")
            deb = convert(fields, _Deb, index)
            source = deb.source.partition(" ")[0] or deb.package
            package = NeededPackage(deb.package, deb.version, deb.architecture, deb.sha256, source)
            debs[index.with_name(deb.filename)] = package
        return debs

    def subfolders(self) -> list["WheelFolder"]:
        """List those that a run for several targets has filled."""
        folders = map(WheelFolder, sorted(filter(os.path.isdir, self.path.glob("*"))))
        return [folder for folder in folders if folder.record_files or folder.lock_file]

    def _files(self, suffix: str) -> list[Path]:
        # macOS leaves a ._NAME beside each file that it copies to a stick.
        named = (path for path in self.path.glob(f"*{suffix}") if not path.name.startswith("._"))
        return sorted(filter(Path.is_file, named))

    def _with_hash(self, wheels: Iterable[Wheel]) -> set[Path]:
        names = ((name, each.sha256) for each in wheels for name in (each.filename, *each.aliases))
        return {self.path / name for name, sha256 in names if _has(self.path / name, sha256)}

    def _set_aside(self, names: Iterable[str]) -> list[Path]:
        paths = (path for name in names for path in self.path.glob(f"{name}.old*"))
        return [p for p in paths if re.fullmatch(r"\.old\d*", p.suffix) and has_our_header(p)]

    def _own(self, names: Iterable[str], is_ours: Callable[[Path], bool]) -> Path | None:
        return next(filter(is_ours, map(self.path.joinpath, reversed([*names]))), None)


def wheel_folders(path: Path) -> list[WheelFolder]:
    """List a folder, and the subfolders that a run for several targets has filled."""
    folders = [WheelFolder(path), *WheelFolder(path).subfolders()]
    if found := [each for each in folders if each.record_files or each.wheels or each.lock_file]:
        return found
    raise UsageError(f"{path} has no records and no wheels.", hint="Name the --wheel-dir of a run.")


def outputs_in(path: Path) -> Iterator[Path]:
    """Yield the files that builder wrote into a folder, and into each target's subfolder."""
    for folder in (WheelFolder(path), *WheelFolder(path).subfolders()):
        yield from folder.own_files()


def open_wheelhouse(path: Path) -> Wheelhouse:
    """Read a wheel folder, or a lock with whatever records are beside it."""
    if os.path.isdir(path):
        return WheelFolder(path).read()
    read_text(path)  # Says why a file cannot be read.
    if not is_our_lock(path):
        hint = "Name the folder or the pylock.toml of a `builder run --deps`."
        raise UsageError(f"{path} is not a lock that builder wrote.", hint=hint)
    return WheelFolder(path.parent).with_records(read_lock(path))


def envelope_of(path: Path) -> Path:
    """Return where the signed provenance of a record or a lock belongs."""
    return path.with_name(path.stem.removesuffix(".record") + ENVELOPE_SUFFIX)


def log_of(record_file: Path) -> Path:
    return record_file.with_name(record_file.name.removesuffix(RECORD_SUFFIX) + ".log")


def is_our_envelope(path: Path) -> bool:
    """Say whether builder made this signature, with whatever key."""
    with suppress(OSError, ValueError, RecursionError):
        payload = msgspec.json.decode(path.read_bytes(), type=_Envelope).payload
        return b'"buildType":"urn:builder:' in payload
    return False


def is_our_lock(path: Path) -> bool:
    """Say whether builder made a lock, even if a formatter or its owner has changed it since."""
    with suppress(UsageError):
        return os.path.isfile(path) and bool(_CREATED_BY_US.search(read_text(path)))
    return False


def has_our_header(path: Path) -> bool:
    """Say whether this is a lock, or pins, that builder wrote."""
    with suppress(UsageError):
        return os.path.isfile(path) and read_text(path).startswith(HEADER)
    return False


def _is_our_index(path: Path) -> bool:
    with suppress(UsageError):
        stanzas = _stanzas(path) if os.path.isfile(path) else []
        has_venv = any(stanza.startswith(f"Package: {VENV_PACKAGE}\n") for stanza in stanzas)
        return has_venv and all(map(_OUR_STANZA.fullmatch, stanzas))
    return False


def _has(path: Path, sha256: str | None) -> bool:
    return os.path.isfile(path) and sha256_of(path) == sha256


def is_our_log(path: Path) -> bool:
    """Say whether a file is a build's log by itself: it has a line that pip never writes."""
    with suppress(OSError):
        if path.is_file() and _LOG.match(_head(path)):
            with path.open("rb") as lines:
                return any(map(_OUR_LINE.match, lines))
    return False


def _head(path: Path) -> bytes:
    if not os.path.isfile(path):
        return b""
    with path.open("rb") as file:
        return file.read(100)


def _stanzas(index: Path) -> list[str]:
    return [stanza.strip() for stanza in read_text(index).split("\n\n") if stanza.strip()]


class _Envelope(msgspec.Struct):
    payload: bytes


class _Deb(msgspec.Struct):
    package: PackageName
    version: str
    architecture: Word
    filename: Filename
    sha256: Sha256
    source: str = ""
