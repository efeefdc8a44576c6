"""Reads Debian's signed index without apt, which a host may lack."""

import io
import lzma
import re
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from builder.errors import BuildFailure, Cause
from builder.index.fetcher import Fetcher
from builder.records.model import DebianPackage

SUITE = "bookworm"
FINGERPRINTS = (
    "4d64fec119c2029067d6e791f8d2585b8783d481",  # Debian Stable Release Key (12/bookworm)
    "b8b80b5b623eab6ad8775c45b7c5d7d6350947f8",  # Debian Archive Automatic Signing Key (12)
)
KEYRING_PACKAGE = "debian-archive-keyring"
_KEYRING = "./usr/share/keyrings/debian-archive-keyring.gpg"
_AR_MAGIC, _AR_HEADER = 8, 60
_LARGEST = 200 * 10**6
_DAMAGED = (KeyError, ValueError, EOFError, lzma.LZMAError, tarfile.TarError, RuntimeError)


def lock(
    fetcher: Fetcher, mirror: str, architecture: str, names: Sequence[str]
) -> tuple[DebianPackage, ...]:
    """Return these packages and their libraries, once one of FINGERPRINTS vouches for them."""
    name = f"main/binary-{architecture}/Packages.xz"
    release, index = (
        fetcher.download(f"{mirror}/dists/{SUITE}/{each}", limit=_LARGEST)
        for each in ("InRelease", name)
    )
    try:
        text = lzma.LZMADecompressor().decompress(index.read_bytes(), _LARGEST).decode()
        stanzas = {each[len("Package: ") : each.find("\n")]: each for each in text.split("\n\n")}
        # Nothing vouches for this package yet. It is read only for keys with those fingerprints.
        keys = _package(stanzas[KEYRING_PACKAGE], mirror)
        with data_of(fetcher.download(keys.url, sha256=keys.sha256, limit=_LARGEST)) as files:
            keyring = (files.extractfile(_KEYRING) or io.BytesIO()).read(_LARGEST)
        signed = signed_text(release.read_bytes(), keyring)
        expected = (rf"^Codename: {SUITE}$", rf"^ {index.name} +\d+ {re.escape(name)}$")
        if not all(re.search(line, signed, re.MULTILINE) for line in expected):
            raise ValueError(f"{name} is not the one that was signed")
        return tuple(_package(stanzas[each], mirror) for each in _with_libraries(names, stanzas))
    except _DAMAGED as error:
        raise BuildFailure(
            Cause.INDEX_UNAVAILABLE,
            f"The mirror's index of {SUITE} cannot be trusted: {error!s:.200}",
            hint="Try again later, or name another mirror with --debian-mirror.",
        ) from None


def signed_text(message: bytes, keyring: bytes) -> str:
    """Return what a trusted key has signed. Raise RuntimeError if none has."""
    from pysequoia import Cert, verify

    trusted = [each for each in Cert.split_bytes(keyring) if each.fingerprint in FINGERPRINTS]
    return (verify(bytes=message, store=lambda _: trusted).bytes or b"").decode().replace("\r", "")


@contextmanager
def data_of(deb: Path) -> Iterator[tarfile.TarFile]:
    """Open the files of a package, which are the third member of an ar archive."""
    with deb.open("rb") as file:
        file.seek(_AR_MAGIC)
        for _ in ("debian-binary", "control.tar"):
            size = int(file.read(_AR_HEADER)[48:58])
            file.seek(size + size % 2, io.SEEK_CUR)
        data = io.BytesIO(file.read(int(file.read(_AR_HEADER)[48:58])))
    with tarfile.open(fileobj=data) as archive:
        yield archive


def _with_libraries(names: Sequence[str], stanzas: dict[str, str]) -> list[str]:
    found = list(names)
    for name in found:
        fields = " ".join(re.findall(r"^(?:Pre-)?Depends:(.*)", stanzas[name], re.MULTILINE))
        for library in re.findall(r"(?<!\|) ((?:lib|zlib)[a-z0-9.+-]+)", fields):
            if library in stanzas and library not in found:
                found.append(library)
    return found


def _package(stanza: str, mirror: str) -> DebianPackage:
    fields = dict(re.findall(r"^(\w+): (.*)", stanza, re.MULTILINE))
    return DebianPackage(
        url=f"{mirror}/{fields['Filename']}",
        name=fields["Package"],
        version=fields["Version"],
        architecture=fields["Architecture"],
        size=int(fields["Size"]),
        sha256=fields["SHA256"],
    )
