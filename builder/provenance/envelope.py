"""Statements in DSSE envelopes: signing them, and checking what they cover."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from builder.errors import BuilderError
from builder.provenance.statement import PROVENANCE, STATEMENT, Statement
from builder.util.extras import require_extra
from builder.util.text import decode

_PAYLOAD_TYPE = "application/vnd.in-toto+json"
_LARGEST_ENVELOPE = 50 * 10**6
_MOST_SIGNATURES = 20


class Untrusted(BuilderError):
    """Files are not those that a key has signed."""


class Signer:
    def __init__(self, private_key: Path) -> None:
        """Raises UsageError unless the key can sign."""
        _require_libraries()
        from builder.provenance.keys import read_private_key

        self._signer = read_private_key(private_key)

    def sign(self, statement: Statement) -> bytes:
        """Return the envelope, as one line of JSON."""
        from securesystemslib.dsse import Envelope

        envelope = Envelope(msgspec.json.encode(statement), _PAYLOAD_TYPE, {})
        envelope.sign(self._signer)
        return msgspec.json.encode(envelope.to_dict()) + b"\n"


class Verifier:
    def __init__(self, public_key: Path) -> None:
        """Raises UsageError unless the key can check signatures."""
        _require_libraries()
        from builder.provenance.keys import read_public_key

        self._key, self._key_file = read_public_key(public_key), public_key

    def check(self, envelope: Path, files: Mapping[Path, str]) -> None:
        """Raise Untrusted unless this key has signed each of `files`, given with their sha256."""
        first = next(iter(files))
        if not envelope.is_file():
            hint = "Build it with --sign-key, and keep the two together."
            raise Untrusted(f"{first} is not signed: there is no {envelope.name}.", hint=hint)
        if not (parsed := _parse(envelope)):
            raise Untrusted(f"The signature of {first} is damaged, or is not for SLSA provenance.")
        if not self._has_signed(*parsed[:2]):
            raise Untrusted(
                f"{first} was not signed by the key in {self._key_file}.",
                hint="Either another key signed it, or its provenance was changed since.",
            )
        for path, sha256 in files.items():
            if sha256 not in parsed[2]:
                raise Untrusted(f"{path} has other bytes than those that were signed.")

    def _has_signed(self, payload: bytes, signatures: list[bytes]) -> bool:
        from securesystemslib.dsse import Envelope
        from securesystemslib.exceptions import UnverifiedSignatureError
        from securesystemslib.signer import Signature

        # Not Envelope.verify, which passes over a signature with another tool's key id.
        signed = Envelope(payload, _PAYLOAD_TYPE, {}).pae()
        for signature in signatures:
            with suppress(UnverifiedSignatureError):
                self._key.verify_signature(Signature("", signature.hex()), signed)
                return True
        return False


def claims(envelope: Path, sha256: str) -> bool:
    """Say whether an envelope names a file, whoever signed it."""
    parsed = _parse(envelope) if envelope.is_file() else None
    return parsed is not None and sha256 in parsed[2]


class _Signature(msgspec.Struct):
    sig: bytes


class _Envelope(msgspec.Struct, rename="camel"):
    payload: bytes
    payload_type: str
    signatures: list[_Signature]


class _Subject(msgspec.Struct):
    digest: dict[str, str]


class _Statement(msgspec.Struct, rename={"kind": "_type", "predicate_type": "predicateType"}):
    kind: str
    predicate_type: str
    subject: list[_Subject]


def _parse(path: Path) -> tuple[bytes, list[bytes], set[str | None]] | None:
    """Return an envelope's payload, its signatures, and the sha256 of its subjects."""
    with path.open("rb") as file:
        text = decode(file.read(_LARGEST_ENVELOPE))
    try:
        envelope = msgspec.json.decode(text, type=_Envelope)
        statement = msgspec.json.decode(envelope.payload, type=_Statement)
    except (ValueError, RecursionError):
        return None
    kinds = envelope.payload_type, statement.kind, statement.predicate_type
    if kinds != (_PAYLOAD_TYPE, STATEMENT, PROVENANCE):
        return None
    signatures = [each.sig for each in envelope.signatures[:_MOST_SIGNATURES]]
    return envelope.payload, signatures, {each.digest.get("sha256") for each in statement.subject}


def _require_libraries() -> None:
    require_extra("sign", ("cryptography", "securesystemslib"), "Signatures need")
