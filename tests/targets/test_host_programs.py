"""A host with no apt, dpkg, Debian keyring, bubblewrap or QEMU."""

import json
import os
import shutil

import pytest
from pysequoia import SignatureMode, Tsk, sign

from builder.cache.store import Cache
from builder.index.fetcher import Fetcher
from builder.sandbox import emulation, programs
from builder.settings import DEFAULT_TARGET, Settings
from builder.targets import host_programs
from builder.targets.debian import signed_index
from builder.targets.definition import DEBIAN_KEYRING, load_target
from tests.support.projects import extension_sdist
from tests.support.sandboxes import HIDING_HANDLERS, path_with, require_engine

# As on Ubuntu 24.04: apt has no Debian keyring, and no namespace can be made. The kernel refuses a
# user namespace in a chroot, and others without CAP_SYS_ADMIN.
LIKE_UBUNTU = f"""
mount --rbind / "$0" && mount -t tmpfs none "$0{os.path.dirname(DEBIAN_KEYRING)}" &&
exec unshare --root="$0" --wd="$PWD" setpriv --bounding-set=-sys_admin "$@"
"""


@pytest.fixture
def like_ubuntu(tmp_path):
    """A command prefix."""
    if os.geteuid():
        pytest.skip("only root can hide the keyring without a user namespace")
    (tmp_path / "chroot").mkdir()
    return [shutil.which("unshare"), "--mount", "sh", "-c", LIKE_UBUNTU, tmp_path / "chroot"]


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

    ran = cli.run("small==1.0", "--cache-dir", cache, env={"PATH": path}, prefix=HIDING_HANDLERS)

    assert (ran.status, ran.record["host"]["engine"]) == (0, "bwrap"), ran.stderr
    assert ran.record["wheel"]["sha256"] == expected


def test_programs_that_will_not_do_are_replaced(cli, publish, tmp_path, cache):
    publish("small")
    old = 'test "$1" = --version && echo bubblewrap 0.6.1 && exit; echo Unknown option >&2; exit 1'
    linked = "/lib64/ld-linux-x86-64.so.2"
    path = path_with(tmp_path / "bin", bwrap=old, **{"qemu-arm-static": linked, "qemu-arm": linked})

    ran = cli.run("small==1.0", "--cache-dir", cache, env={"PATH": f"{path}:{os.environ['PATH']}"})

    assert (ran.status, ran.record["host"]["engine"]) == (0, "bwrap"), ran.stderr


def test_docker_builds_where_there_is_no_keyring_and_no_namespace(cli, publish, cache, like_ubuntu):
    require_engine("docker")
    publish("small")
    (cache / "trees").unlink()  # So that apt has no lists either.
    (cache / "trees").mkdir()
    for kind in (cache / "files").resolve().with_name("trees").iterdir():
        if kind.name != "apt-lists":
            (cache / "trees" / kind.name).symlink_to(kind)

    ran = cli.run("small==1.0", "--cache-dir", cache, prefix=like_ubuntu)

    assert (ran.status, ran.record["host"]["engine"]) == (0, "docker"), ran.stderr


def test_doctor_says_why_the_fetched_apt_cannot_run(cli, tmp_path, cache, like_ubuntu):
    path = path_with(tmp_path / "bin", "sh", "unshare", "mount", "setpriv", "true")
    ran = cli("doctor", "--json", "--cache-dir", cache, env={"PATH": path}, prefix=like_ubuntu)
    checks = {each["check"]: each for each in json.loads(ran.stdout)["checks"]}
    assert "need a user namespace" in checks["apt-get"]["message"]


def test_qemu_is_fetched_for_large_pages_and_path_stays_the_callers(tmp_path, cache, monkeypatch):
    path = path_with(tmp_path / "bin", setarch="true")
    monkeypatch.setenv("PATH", path)
    monkeypatch.setattr(programs, "fetched", {})
    monkeypatch.setattr(emulation, "host_architecture", lambda: "arm64")
    settings, platforms = Settings(cache_dir=cache), [load_target(DEFAULT_TARGET).platform]
    with Cache(cache) as store, Fetcher(settings, store) as fetcher:
        for page_size, needs_qemu in ((4096, False), (16384, True)):
            monkeypatch.setattr(emulation.os, "sysconf", lambda _, size=page_size: size)
            host_programs.provide(store, fetcher, settings, platforms)
            assert bool(emulation.static_qemu("arm")) is needs_qemu
    assert os.environ["PATH"] == path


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
