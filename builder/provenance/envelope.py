"""Statements in DSSE envelopes: signing them, and checking what they cover."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Claim:
    """What an envelope says."""

    files: Mapping[str, str]
    """The sha256 of each subject, by name."""
    whole_folder: bool
    """Whether its folder has one statement that names every file."""
    payload: bytes
    signatures: Sequence[bytes]


class Signer:
    def __init__(self, private_key: Path) -> None:
        """Raises UsageError unless the key can sign."""
        _require_libraries()
        from builder.provenance.keys import read_private_key

        self._sign = read_private_key(private_key)

    def sign(self, statement: Statement) -> bytes:
        """Return the envelope, as one line of JSON."""
        payload = msgspec.json.encode(statement)
        signatures = [_Signature(each) for each in self._sign(_signed_bytes(payload))]
        return msgspec.json.encode(_Envelope(payload, _PAYLOAD_TYPE, signatures)) + b"\n"


class Verifier:
    def __init__(self, public_key: Path) -> None:
        """Raises UsageError unless the key can check signatures."""
        _require_libraries()
        from builder.provenance.keys import read_public_key

        self._key, self._key_file = read_public_key(public_key), public_key

    def check(self, envelope: Path, files: Mapping[Path, str]) -> None:
        """Raise Untrusted unless this key has signed each of `files`, given with their sha256."""
        signed = self.signed(envelope, next(iter(files))).files.values()
        for path, sha256 in files.items():
            if sha256 not in signed:
                raise Untrusted(f"{path} has other bytes than those that were signed.")

    def signed(self, envelope: Path, subject: Path) -> Claim:
        """Return what the envelope of `subject` says. Raises Untrusted unless this key signed."""
        if not envelope.is_file():
            hint = "Build it with --sign-key, and keep the two together."
            raise Untrusted(f"{subject} is not signed: there is no {envelope.name}.", hint=hint)
        if not (claim := read_claim(envelope)):
            message = f"The signature of {subject} is damaged, or is not for SLSA provenance."
            raise Untrusted(message)
        if not self._has_signed(claim):
            raise Untrusted(
                f"{subject} was not signed by the key in {self._key_file}.",
                hint="Either another key signed it, or its provenance was changed since.",
            )
        return claim

    def _has_signed(self, claim: Claim) -> bool:
        from securesystemslib.exceptions import UnverifiedSignatureError
        from securesystemslib.signer import Signature

        # Not Envelope.verify, which passes over a signature with another tool's key id.
        signed = _signed_bytes(claim.payload)
        for signature in claim.signatures:
            with suppress(UnverifiedSignatureError):
                self._key.verify_signature(Signature("", signature.hex()), signed)
                return True
        return False


class _Signature(msgspec.Struct):
    sig: bytes
    keyid: str | None = ""


class _Envelope(msgspec.Struct, rename="camel"):
    payload: bytes
    payload_type: str
    signatures: list[_Signature]


class _Subject(msgspec.Struct):
    digest: dict[str, str]
    name: str = ""


class _Parameters(msgspec.Struct, rename="camel"):
    whole_folder: bool = False


class _Definition(msgspec.Struct, rename="camel"):
    internal_parameters: _Parameters = msgspec.field(default_factory=_Parameters)


class _Predicate(msgspec.Struct, rename="camel"):
    build_definition: _Definition = msgspec.field(default_factory=_Definition)


class _Statement(msgspec.Struct, rename={"kind": "_type", "predicate_type": "predicateType"}):
    kind: str
    predicate_type: str
    subject: list[_Subject]
    predicate: _Predicate = msgspec.field(default_factory=_Predicate)


def read_claim(path: Path) -> Claim | None:
    """Read an envelope with SLSA provenance, whoever signed it."""
    if not path.is_file():
        return None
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
    definition = statement.predicate.build_definition
    return Claim(
        files={each.name: each.digest.get("sha256", "") for each in statement.subject},
        whole_folder=definition.internal_parameters.whole_folder,
        payload=envelope.payload,
        signatures=[each.sig for each in envelope.signatures[:_MOST_SIGNATURES]],
    )


def _signed_bytes(payload: bytes) -> bytes:
    from securesystemslib.dsse import Envelope

    return Envelope(payload, _PAYLOAD_TYPE, {}).pae()


def _require_libraries() -> None:
    require_extra("sign", ("cryptography", "securesystemslib"), "Signatures need")
