"""An untrusted wheel, checked to be well formed."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from email.message import Message
from pathlib import Path
from typing import BinaryIO

from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from builder.errors import BuildFailure, Cause
from builder.platforms import Platform
from builder.settings import Settings
from builder.util.metadata import MAX_METADATA_SIZE, dist_info_folders, parse_headers
from builder.util.text import format_size
from builder.wheels.zipreader import ZipReader, bad_wheel, open_zip

_SCHEME_KEYS = ("data", "headers", "platlib", "purelib", "scripts")


class WheelArchive(ZipReader):
    """An open wheel. `names` has its files, and no folders."""

    def __init__(self, archive: zipfile.ZipFile, filename: str) -> None:
        try:
            if not re.fullmatch(r"[\w.!+-]{1,255}", filename, re.ASCII):
                raise ValueError
            self.name, self.version, _, self.tags = parse_wheel_filename(filename)
        except ValueError:
            raise bad_wheel(
                filename, "its name is not NAME-VERSION-PYTHON-ABI-PLATFORM.whl"
            ) from None
        super().__init__(archive, filename)
        self.dist_info = self._find_dist_info()
        self.metadata = self._read_headers("METADATA")
        self._check_identity()
        self._check_format()

    def in_dist_info(self, name: str) -> bool:
        return name.startswith(f"{self.dist_info}/")

    def read(self, name: str, most: int) -> bytes:
        with self.open(name) as file:
            return file.read(most)

    def _find_dist_info(self) -> str:
        found = dist_info_folders(self.names)
        if len(found) != 1:
            raise bad_wheel(self.filename, f"it has {len(found)} .dist-info folders instead of one")
        # As in pip, the rest is not held to the version: old tools spelt it in many ways.
        if not canonicalize_name(found[0]).startswith(f"{self.name}-"):
            raise bad_wheel(self.filename, f"{found[0]!r} belongs to another package")
        return found[0]

    def _read_headers(self, basename: str) -> Message:
        name = f"{self.dist_info}/{basename}"
        if name not in self.names:
            raise bad_wheel(self.filename, f"it has no {basename} file")
        if self.size(name) > MAX_METADATA_SIZE:
            raise bad_wheel(
                self.filename, f"its {basename} is over {format_size(MAX_METADATA_SIZE)}"
            )
        with self.open(name) as file:
            return parse_headers(file.read())

    def _check_identity(self) -> None:
        name, version = (self.metadata.get(key, "").strip() for key in ("Name", "Version"))
        try:
            agrees = (canonicalize_name(name), Version(version)) == (self.name, self.version)
        except ValueError:
            agrees = False
        if not agrees:
            raise bad_wheel(
                self.filename, f"its METADATA says name {name!r:.100} and version {version!r:.100}"
            )

    def _check_format(self) -> None:
        version = self._read_headers("WHEEL").get("Wheel-Version", "").strip()
        if not re.fullmatch(r"[01](\.\d+)*", version):
            raise bad_wheel(self.filename, f"its Wheel-Version is {version!r:.40}, not 1.x")


@contextmanager
def open_wheel(file: BinaryIO | Path, filename: str, settings: Settings) -> Iterator[WheelArchive]:
    """Open a wheel, or fail with `bad-wheel` or `limit`. Reading a member can fail too."""
    with open_zip(file, filename, settings) as archive:
        yield WheelArchive(archive, filename)


def check_tags(filename: str, platform: Platform) -> None:
    if parse_wheel_filename(filename)[3].isdisjoint(platform.tag_ranks()):
        raise BuildFailure(
            Cause.BAD_WHEEL,
            f"{filename} has no tag that fits Python {platform.python_build}"
            f" on {platform.machine} with glibc {platform.glibc}.",
            hint="The package's build chooses this tag; a recipe can set or patch it.",
        )


def data_place(name: str) -> tuple[str, str] | None:
    """Split a member of a `.data` folder into its scheme's key and the rest."""
    top, _, rest = name.partition("/")
    key, _, path = rest.partition("/")
    return (key, path) if top.endswith(".data") else None


def check_installable(wheel: WheelArchive) -> None:
    """Refuse a member that pip has no place for."""
    for name in wheel.names:
        if (place := data_place(name)) and not (place[0] in _SCHEME_KEYS and place[1]):
            keys = ", ".join(_SCHEME_KEYS)
            raise bad_wheel(
                wheel.filename, f"pip refuses {name!r:.200}, which is in none of {keys}"
            )
