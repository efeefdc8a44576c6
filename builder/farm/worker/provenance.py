"""Sign what a worker has built or reproduced, and list what is in it."""

import logging
from datetime import datetime
from pathlib import Path

from builder.errors import BuildFailure
from builder.farm.store.files import FileKind, Store
from builder.provenance import statement
from builder.provenance.envelope import Signer
from builder.records.model import Record
from builder.sbom.gather import bill_of_wheel
from builder.settings import Settings

log = logging.getLogger(__name__)

_RECORD = "record.json"


def sign_build(store: Store, signer: Signer, record: Record, record_sha256: str) -> str:
    claim = statement.of_build(record, {_RECORD: record_sha256}, "urn:builder:farm")
    return store.put(FileKind.PROVENANCE, signer.sign(claim))


def sign_rebuild(
    store: Store, signer: Signer, record: Record, record_sha256: str, started: datetime
) -> str:
    builder_id = "urn:builder:farm:rebuild"
    claim = statement.of_rebuild(record, {_RECORD: record_sha256}, builder_id, started)
    return store.put(FileKind.PROVENANCE, signer.sign(claim))


def store_bill(store: Store, record: Record, wheel: Path, settings: Settings) -> str | None:
    """Store a wheel's bill of materials. One that cannot be made does not hold the wheel back."""
    try:
        return store.put(FileKind.BILLS, bill_of_wheel(record, wheel, settings).encode())
    except BuildFailure as failure:
        log.warning("No bill of materials for %s: %s", wheel.name, failure.message)
        return None
