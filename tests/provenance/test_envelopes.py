import base64
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from builder.errors import UsageError
from builder.provenance import statement
from builder.provenance.envelope import Signer, Untrusted, Verifier
from builder.records.storage import read_record
from builder.util.files import sha256_of
from tests.support.keys import make_keys

RECORD = Path(__file__).parents[1] / "data/records/schema-1-rust.json"
FILES = {RECORD: sha256_of(RECORD)}
COSIGN = shutil.which("cosign") or shutil.which("cosign", path=f"{sys.prefix}/cosign/bin")


def signed(folder, private):
    claim = statement.of_build(read_record(RECORD), {RECORD.name: FILES[RECORD]})
    (folder / "envelope").write_bytes(Signer(private).sign(claim))
    return folder / "envelope"


def test_the_statement_covers_wheel_and_record_and_lists_each_input(tmp_path):
    envelope = json.loads(signed(tmp_path, make_keys(tmp_path)[0]).read_text())
    claim, record = json.loads(base64.b64decode(envelope["payload"])), read_record(RECORD)
    subjects = [each["digest"]["sha256"] for each in claim["subject"]]
    assert subjects == [record.wheel.sha256, FILES[RECORD]]
    listed = claim["predicate"]["buildDefinition"]["resolvedDependencies"]
    inputs = (record.source, *record.build_requirements, *record.debian_packages)
    assert {each["digest"]["sha256"] for each in listed} == {each.sha256 for each in inputs}


@pytest.mark.parametrize("kind", ["p256", "p384", "p521", "ed25519", "rsa"])
def test_only_the_signing_key_is_accepted(tmp_path, kind):
    private, public = make_keys(tmp_path, kind=kind)
    envelope = signed(tmp_path, private)
    Verifier(public).check(envelope, FILES)
    with pytest.raises(Untrusted, match="not signed by the key"):
        Verifier(make_keys(tmp_path, "other")[1]).check(envelope, FILES)


@pytest.mark.skipif(not COSIGN, reason="cosign is not installed")
@pytest.mark.parametrize("kind", ["p256", "p384", "p521", "ed25519", "rsa"])
def test_cosign_accepts_the_envelope_for_the_signed_bytes_only(tmp_path, kind):
    private, public = make_keys(tmp_path, kind=kind)
    command = [
        *("unshare", "--user", "--map-current-user", "--net", COSIGN, "verify-blob-attestation"),
        *("--key", public, "--signature", signed(tmp_path, private)),
        *("--type", "slsaprovenance1", "--insecure-ignore-tlog"),
    ]
    good, bad = (subprocess.run([*command, blob], capture_output=True) for blob in (RECORD, public))
    assert good.returncode == 0, good.stderr
    assert b"no matching subject digest" in bad.stderr


@pytest.mark.parametrize(
    "change",
    [
        lambda e: e | {"signatures": []},
        lambda e: e | {"signatures": [{"sig": ""}]},
        lambda e: e | {"payloadType": "text/plain"},
        lambda e: e | {"payload": base64.b64encode(base64.b64decode(e["payload"]) + b" ").decode()},
        lambda e: e | {"payload": "?"},
        lambda e: [e],
    ],
)
def test_a_changed_envelope_is_refused(tmp_path, change):
    private, public = make_keys(tmp_path)
    envelope = signed(tmp_path, private)
    envelope.write_text(json.dumps(change(json.loads(envelope.read_text()))))
    with pytest.raises(Untrusted):
        Verifier(public).check(envelope, FILES)


def test_an_unfit_key_is_named_for_what_it_is(tmp_path, monkeypatch):
    private, public = make_keys(tmp_path)
    locked, unlocks = make_keys(tmp_path, "locked", passphrase=b"sesame")
    cases = [
        (Signer, public, "is a public key"),
        (Verifier, private, "is a private key"),
        (Signer, RECORD, "not a PEM private key"),
        (Verifier, tmp_path, "Cannot read"),
        (Signer, make_keys(tmp_path, "odd", "secp256k1")[0], "NIST curve"),
        (Signer, locked, "is encrypted"),
    ]
    for user, file, words in cases:
        with pytest.raises(UsageError, match=words):
            user(file)
    monkeypatch.setenv("BUILDER_SIGN_PASSPHRASE", "sesame")
    unlocks.write_text(unlocks.read_text().replace("\n", " \r\n  "), encoding="utf-16")
    Verifier(unlocks).check(signed(tmp_path, locked), FILES)
