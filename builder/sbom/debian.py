"""What a bill says of Debian: its release, and the licences of a `.deb`."""

import re
import shutil
import subprocess
import tarfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from posixpath import basename

from builder.platforms import Platform
from builder.util.metadata import MAX_METADATA_SIZE

RELEASES = {"bullseye": "11", "bookworm": "12", "trixie": "13", "forky": "14"}
_BY_GLIBC = {"2.31": "bullseye", "2.36": "bookworm", "2.41": "trixie"}
_LICENCE = re.compile(r"^License: *(\S.*)|/usr/share/common-licenses/([\w.-]*\w)", re.MULTILINE)


def suite_of(target: str | None, platform: Platform | None) -> str | None:
    """Name a target's Debian release, which a user's own target shows only by its glibc."""
    named = (target or "").partition("-")[0]
    return named if named in RELEASES else _BY_GLIBC.get(platform.glibc if platform else "")


def licence_names(debs: Mapping[str, Path]) -> dict[str, list[str]]:
    """Read the licences of packages, by name. One may share the copyright file of another."""
    found = {name: _copyright(name, path) for name, path in debs.items()}
    licences = {}
    for name, (text, owner) in found.items():
        for _ in found:  # Links may form a chain, or a circle.
            if not text and owner in found:
                text, owner = found[owner]
        matches = _LICENCE.findall(text)
        names = {field.strip() for field, _ in matches if field} or {file for _, file in matches}
        licences[name] = sorted(names) or [f"as in /usr/share/doc/{name}/copyright"]
    return licences


def _copyright(name: str, deb: Path) -> tuple[str, str | None]:
    """Return a package's copyright file, or else the package whose documents it links to."""
    if not shutil.which("dpkg-deb"):
        return "", None
    folder, command = f"./usr/share/doc/{name}", ["dpkg-deb", "--fsys-tarfile", str(deb.absolute())]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as reader,
        suppress(tarfile.TarError),
        tarfile.open(fileobj=reader.stdout, mode="r|") as archive,
    ):
        for member in archive:
            if member.name == folder and member.issym():
                return "", basename(member.linkname)
            if member.name == f"{folder}/copyright" and (file := archive.extractfile(member)):
                return file.read(MAX_METADATA_SIZE).decode(errors="replace"), None
    return "", None
