"""Installs a wheel's files where pip would put them."""

import re
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import installer
from installer.destinations import SchemeDictionaryDestination
from installer.sources import WheelContentElement, WheelFile
from installer.utils import Scheme, parse_entrypoints

from builder.wheels.archive import data_place

_WRAPPER_ENDING = re.compile(r"(?i)(\.exe|-script\.py|\.pya)\Z")


def install_wheel(wheel: Path, filename: str, scheme: Mapping[str, str], python: str) -> None:
    """Install a wheel that `open_wheel` has accepted. Its scripts are to be run by `python`."""
    destination = SchemeDictionaryDestination(
        dict(scheme), python, "posix", overwrite_existing=True
    )
    with zipfile.ZipFile(wheel) as archive:
        archive.filename = filename
        source = _AsPipReads(archive)
        installer.install(source, destination, {"INSTALLER": b"builder\n"})
        # pip installs these too, where installer would leave them out with a warning.
        for name in filter(_is_in_pycache, archive.namelist()):
            key, path = data_place(name) or ("purelib", name)
            with archive.open(name) as stream:
                destination.write_file(Scheme(key), path, stream, False)  # type: ignore[arg-type]


class _AsPipReads(WheelFile):
    """Takes a `.data` folder by any name, and lets an entry point outrank a script."""

    def get_contents(self) -> Iterator[WheelContentElement]:
        commands = set()
        if "entry_points.txt" in self.dist_info_filenames:
            entry_points = parse_entrypoints(self.read_dist_info("entry_points.txt"))
            commands = {name for name, *_ in entry_points}
        for (name, digest, size), stream, is_executable in super().get_contents():
            if _is_in_pycache(name):
                continue
            if place := data_place(name):
                key, path = place
                if key == "scripts" and _WRAPPER_ENDING.sub("", Path(path).name) in commands:
                    continue
                name = f"{self.data_dir}/{key}/{path}"
            yield (name, digest, size), stream, is_executable


def _is_in_pycache(name: str) -> bool:
    return "/__pycache__/" in f"/{name}" and not name.endswith("/")
