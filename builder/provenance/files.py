"""The signed provenance that lies beside a record, a `Packages` index or a lock."""

from collections.abc import Mapping
from pathlib import Path

from builder.errors import UsageError
from builder.provenance import statement
from builder.provenance.envelope import Signer, read_claim
from builder.records.folder import envelope_of, is_our_envelope
from builder.records.model import Record
from builder.records.wheelhouse import Wheelhouse
from builder.settings import Settings
from builder.util.files import atomic_write, sha256_of, walk


def signer_for(settings: Settings) -> Signer | None:
    """Load the key that --sign-key names, if it names one."""
    if settings.sign_key and settings.engine == "none":
        raise UsageError(
            "With --engine none, a package's code could read the key of --sign-key.",
            hint="Use another engine, or build without the key.",
        )
    return Signer(settings.sign_key) if settings.sign_key else None


def sign_record(signer: Signer | None, record: Record, record_file: Path) -> None:
    """Sign a wheel and its record. With no key, remove a signature that no longer covers them."""
    digest = {record_file.name: sha256_of(record_file)}
    if signer and record.wheel:
        _write(record_file, signer.sign(statement.of_build(record, digest)))
    else:
        remove_outdated(envelope_of(record_file))


def sign_debs(signer: Signer, index: Path, debs: Mapping[str, str], target: str) -> None:
    """Sign a `Packages` index, and so the `debs` that it lists with their sha256."""
    _write(
        index, signer.sign(statement.of_wheelhouse({index.name: sha256_of(index)}, debs, target))
    )


def sign_wheelhouse(signer: Signer, house: Wheelhouse, lock: Path) -> None:
    """Sign each build, and then every file of the wheelhouse's folder in one statement."""
    for member in house.members:
        if member.record and (path := member.record_file):
            claim = statement.of_build(member.record, {path.name: sha256_of(path)})
            _write(path, signer.sign(statement.for_whole_folder(claim)))
    files = {name: sha256_of(house.folder / name) for name in names_below(house.folder)}
    wheels = {member.wheel.filename: member.wheel.sha256 for member in house.members}
    claim = statement.of_wheelhouse(files, wheels, house.target)
    _write(lock, signer.sign(statement.for_whole_folder(claim)))


def names_below(folder: Path) -> list[str]:
    """List the relative paths of all that is below a folder, but for folders themselves."""
    files = (Path(each) for each in walk(folder) if not each.is_dir(follow_symlinks=False))
    return sorted(str(path.relative_to(folder)) for path in files)


def _write(subject: Path, envelope: bytes) -> None:
    with atomic_write(envelope_of(subject)) as file:
        file.write(envelope)


def remove_outdated(envelope: Path) -> None:
    """Remove a signature of ours, unless each file that it covers is there as it was."""
    claim = read_claim(envelope) if is_our_envelope(envelope) else None
    files = ((envelope.parent / name, sha) for name, sha in claim.files.items()) if claim else ()
    if not all(path.is_file() and sha256_of(path) == sha256 for path, sha256 in files):
        envelope.unlink()
