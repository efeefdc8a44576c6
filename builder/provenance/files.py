"""The signed provenance that lies beside a record or a wheelhouse's lock."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from builder.errors import UsageError
from builder.provenance import statement
from builder.provenance.envelope import Signer, claims
from builder.records.folder import envelope_of
from builder.records.model import Record
from builder.settings import Settings
from builder.util.files import atomic_write, sha256_of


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
        _remove_outdated(record_file)


def sign_lock(
    signer: Signer | None, locks: Sequence[Path], pinned: Mapping[str, str], target: str
) -> None:
    """Sign a wheelhouse's lists, and so the `pinned` files. The first names the envelope."""
    if signer:
        digests = {path.name: sha256_of(path) for path in locks}
        _write(locks[0], signer.sign(statement.of_wheelhouse(digests, pinned, target)))
    else:
        _remove_outdated(locks[0])


def _write(subject: Path, envelope: bytes) -> None:
    with atomic_write(envelope_of(subject)) as file:
        file.write(envelope)


def _remove_outdated(subject: Path) -> None:
    if not claims(envelope := envelope_of(subject), sha256_of(subject)):
        envelope.unlink(missing_ok=True)
