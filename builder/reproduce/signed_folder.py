"""Checks that a folder has exactly the files that a key has signed."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from builder.errors import BuilderError
from builder.provenance.envelope import Claim, Untrusted, Verifier, read_claim
from builder.provenance.files import names_below
from builder.records.archive import Location
from builder.records.folder import (
    DEBS_INDEXES,
    FAILED_SUFFIXES,
    LOCKS,
    PINS,
    WheelFolder,
    envelope_of,
)
from builder.reproduce.verify import Missing
from builder.util.files import sha256_of

_APPLE_DOUBLE = b"\x00\x05\x16\x07"


class Unlisted(BuilderError):
    """Nothing says what a file should be."""


def against_signatures(
    folders: Sequence[WheelFolder], location: Location, verifier: Verifier
) -> Iterator[tuple[Path, BuilderError]]:
    """Yield each file that was changed, removed or added since the folders were signed."""
    known: set[Path] = set()
    is_whole = False
    for subject in (each for folder in folders for each in _signed_lists(folder)):
        known |= {subject, envelope_of(subject)}
        try:
            claim = verifier.signed(envelope_of(subject), location.of(subject).shown)
        except Untrusted as error:
            yield subject, error
            continue
        is_whole |= claim.whole_folder
        known.update(subject.parent / name for name in claim.files)
        yield from _changed(subject, claim, location)
    # Earlier releases signed no logs, so in their folders only what is installed from can count.
    places = {location.path, *(folder.path for folder in folders)}
    lists = {place / name for place in places for name in (*LOCKS, *PINS, *DEBS_INDEXES)}
    known.update(deb for folder in folders if not is_whole for deb in _listed_debs(folder))
    for path in map(location.path.joinpath, names_below(location.path)):
        counts = is_whole or path in lists or path.suffix == ".deb"
        if counts and path not in known and not _is_inert(path):
            kind = Untrusted if path in lists else Unlisted
            message = f"{location.of(path).shown} is not among the files that were signed."
            yield path, kind(message, hint="Move it out of the folder.")


def _signed_lists(folder: WheelFolder) -> Iterator[Path]:
    """Yield the lock and the `Packages` index that a folder has, or shows that it had."""
    found = []
    for names, ours in ((LOCKS, folder.lock_file), (DEBS_INDEXES, folder.debs_index)):
        signed = (path for path in map(folder.path.joinpath, names) if envelope_of(path).exists())
        found.append(ours or next(signed, None))
    claims = (read_claim(envelope_of(path)) for path in folder.record_files)
    if not found[0] and any(claim and claim.whole_folder for claim in claims):
        found[0] = folder.path / LOCKS[0]
    yield from filter(None, found)


def _changed(
    subject: Path, claim: Claim, location: Location
) -> Iterator[tuple[Path, BuilderError]]:
    if subject.name not in claim.files:
        yield (
            subject,
            Untrusted(f"The signature of {location.of(subject).shown} is another file's."),
        )
        return
    for name, sha256 in claim.files.items():
        shown = location.of(path := subject.parent / name).shown
        if not path.is_file():
            yield path, Missing(f"{shown} was signed, and is not there.")
        elif sha256_of(path) != sha256:
            yield path, Untrusted(f"{shown} has other bytes than those that were signed.")


def _listed_debs(folder: WheelFolder) -> list[Path]:
    try:
        return list(folder.read_debs())
    except BuilderError:  # The check of the index says what is wrong with it.
        return []


def _is_inert(path: Path) -> bool:
    """Say whether a later run that failed left this, or macOS did as it copied the folder."""
    if path.name.startswith("._") and path.is_file():
        with path.open("rb") as file:
            return file.read(len(_APPLE_DOUBLE)) == _APPLE_DOUBLE
    return path.name.endswith(FAILED_SUFFIXES)
