"""PEM keys, as OpenSSL writes them. This module needs the `sign` extra."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ec import ECDSA, EllipticCurvePrivateKey
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import load_pem_private_key, load_pem_public_key
from securesystemslib.signer import CryptoSigner, SSlibKey

from builder.errors import UsageError
from builder.util.text import decode

PASSPHRASE = "BUILDER_SIGN_PASSPHRASE"

_LARGEST_KEY = 10**5
_MAKE = (
    "Make one with `openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out key.pem`."
)
_EXTRACT = "Take it from the private key with `openssl pkey -in key.pem -pubout -out public.pem`."


def read_private_key(path: Path) -> Callable[[bytes], list[bytes]]:
    """Return what gives the key's signatures of some bytes."""
    pem = _read(path)
    if b"PUBLIC KEY-" in pem and b"PRIVATE KEY-" not in pem:
        raise UsageError(f"{path} is a public key, and signing needs the private one.")
    if other := re.search(rb"(COSIGN|SIGSTORE|OPENSSH) PRIVATE KEY-", pem):
        raise UsageError(f"{path} is in {other[1].decode().lower()}'s own format.", hint=_MAKE)
    passphrase = os.environb.get(PASSPHRASE.encode()) if b"ENCRYPTED" in pem else None
    try:
        key = load_pem_private_key(pem, passphrase or None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        if b"ENCRYPTED" in pem:
            problem = "has another passphrase" if passphrase else "is encrypted"
            raise UsageError(f"{path} {problem}.", hint=f"Put it in {PASSPHRASE}.") from None
        raise UsageError(f"{path} is not a PEM private key.", hint=_MAKE) from None
    signer = CryptoSigner(key, _for_dsse(key.public_key(), path))

    def sign(data: bytes) -> list[bytes]:
        signatures = [bytes.fromhex(signer.sign(data).signature)]
        # A larger curve goes with a larger hash, but cosign expects SHA-256 with every curve.
        if isinstance(key, EllipticCurvePrivateKey) and key.curve.key_size > 256:
            signatures.append(key.sign(data, ECDSA(SHA256())))
        return signatures

    return sign


def read_public_key(path: Path) -> SSlibKey:
    pem = _read(path)
    if b"PRIVATE KEY-" in pem:
        raise UsageError(
            f"{path} is a private key, and checking needs the public one.", hint=_EXTRACT
        )
    try:
        return _for_dsse(load_pem_public_key(pem), path)
    except (ValueError, UnsupportedAlgorithm):
        raise UsageError(f"{path} is not a PEM public key.", hint=_EXTRACT) from None


def _for_dsse(public: Any, path: Path) -> SSlibKey:
    # cosign reads RSA signatures as PKCS #1 v1.5.
    scheme = "rsa-pkcs1v15-sha256" if isinstance(public, RSAPublicKey) else None
    try:
        key = SSlibKey.from_crypto(public, scheme=scheme)
    except ValueError:
        message = f"{path} is not an ECDSA key on a NIST curve, an Ed25519 key or an RSA key."
        raise UsageError(message, hint=_MAKE) from None
    # A key id is only a hint. Each tool derives its own, and cosign passes over any other.
    key.keyid = ""
    return key


def _read(path: Path) -> bytes:
    """Read a key as it may have been pasted: in any encoding, indented, or with odd spaces."""
    try:
        with path.open("rb") as file:
            text = decode(file.read(_LARGEST_KEY))
    except OSError as error:
        raise UsageError(f"Cannot read the key {path}: {error.strerror}.") from None
    return "\n".join(" ".join(line.split()) for line in text.strip().splitlines()).encode() + b"\n"
