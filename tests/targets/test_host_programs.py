"""A host with no apt, dpkg, bubblewrap or QEMU."""

import pytest
from pysequoia import SignatureMode, Tsk, sign

from builder.targets import signed_index
from tests.support.projects import extension_sdist
from tests.support.sandboxes import path_with


def test_it_builds_the_same_wheel(cli, publish, tmp_path, warm_cache):
    publish("small", make=extension_sdist)
    expected = cli.run("small==1.0").record["wheel"]["sha256"]
    (cache := tmp_path / "cache").mkdir()
    for name in ("files", "trees", "locks", "runs"):  # With no notes, apt is asked afresh.
        (cache / name).symlink_to(warm_cache / name)
    path = path_with(tmp_path / "bin", "sh", "unshare", "mount", "true", "setsid")

    ran = cli.run("small==1.0", "--cache-dir", cache, env={"PATH": path})

    assert (ran.status, ran.record["host"]["engine"]) == (0, "bwrap"), ran.stderr
    assert ran.record["wheel"]["sha256"] == expected


def test_only_a_pinned_key_vouches_for_an_index(monkeypatch):
    key = Tsk.generate("Archive <archive@mirror.example>")
    keyring = bytes(certificate := key.extract_certificate())
    message = sign(key.signer(), b"Codename: bookworm\n", mode=SignatureMode.CLEAR)
    with pytest.raises(RuntimeError):
        signed_index.signed_text(message, keyring)
    monkeypatch.setattr(signed_index, "FINGERPRINTS", (certificate.fingerprint,))
    assert signed_index.signed_text(message, keyring).strip() == "Codename: bookworm"
    with pytest.raises(RuntimeError):
        signed_index.signed_text(message.replace(b"bookworm", b"bullseye"), keyring)
