"""A host with no apt, dpkg, bubblewrap or QEMU."""

import os

import pytest
from pysequoia import SignatureMode, Tsk, sign

from builder.targets.debian import signed_index
from tests.support.projects import extension_sdist
from tests.support.sandboxes import path_with


@pytest.fixture
def cache(tmp_path, warm_cache):
    """A cache with notes of its own: apt is asked afresh, and no other test gets the programs."""
    (cache := tmp_path / "cache").mkdir()
    for name in ("files", "trees", "locks", "runs"):
        (cache / name).symlink_to(warm_cache / name)
    return cache


def test_it_builds_the_same_wheel(cli, publish, tmp_path, cache):
    publish("small", make=extension_sdist)
    expected = cli.run("small==1.0").record["wheel"]["sha256"]
    path = path_with(tmp_path / "bin", "sh", "unshare", "mount", "true", "setsid")

    ran = cli.run("small==1.0", "--cache-dir", cache, env={"PATH": path})

    assert (ran.status, ran.record["host"]["engine"]) == (0, "bwrap"), ran.stderr
    assert ran.record["wheel"]["sha256"] == expected


def test_programs_that_will_not_do_are_replaced(cli, publish, tmp_path, cache):
    publish("small")
    old = 'test "$1" = --version && echo bubblewrap 0.6.1 && exit; echo Unknown option >&2; exit 1'
    linked = "/lib64/ld-linux-x86-64.so.2"
    path = path_with(tmp_path / "bin", bwrap=old, **{"qemu-arm-static": linked, "qemu-arm": linked})

    ran = cli.run("small==1.0", "--cache-dir", cache, env={"PATH": f"{path}:{os.environ['PATH']}"})

    assert (ran.status, ran.record["host"]["engine"]) == (0, "bwrap"), ran.stderr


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
