import json
import shutil
from collections import namedtuple

import pytest

from builder.doctor.examination import examine
from builder.sandbox.emulation import has_own_handlers, runs_natively
from builder.settings import DEFAULT_TARGET, Settings
from builder.targets.definition import load_target
from tests.support.index import Reply
from tests.support.projects import extension_sdist, tiny_sdist
from tests.support.sandboxes import HIDING_HANDLERS, path_with

PROGRAMS = ("sh", "true", "mount", "unshare", "setarch", "apt-get", "dpkg", "dpkg-deb", "bwrap")
QEMU = ("qemu-arm-static", "qemu-arm", "qemu-aarch64-static", "qemu-aarch64")
emulated = pytest.mark.skipif(
    runs_natively(load_target(DEFAULT_TARGET).platform), reason="this machine needs no QEMU"
)
own_handler = pytest.mark.skipif(not has_own_handlers(), reason="this needs Linux 6.7")


@pytest.fixture
def machine(tmp_path):
    """Variables for a machine with bubblewrap and no other engine."""

    def machine(without=(), **stand_ins):
        real = [name for name in PROGRAMS + QEMU if name not in (*without, *stand_ins)]
        return {"PATH": path_with(tmp_path / "bin", *real, **stand_ins)}

    return machine


@pytest.fixture
def doctor(cli, machine):
    def doctor(*flags, env=None, prefix=()):
        ran = cli("doctor", "--json", *flags, env=env or machine(), prefix=prefix)
        report = json.loads(ran.stdout)
        assert ran.status == (0 if report["can_build"] else 3)
        return report["can_build"], {each["check"]: each for each in report["checks"]}

    return doctor


def test_a_sound_machine_can_build(doctor):
    can_build, checks = doctor("--offline")
    assert can_build
    for name in ("kernel", "apt-get", "user namespaces", "binfmt", "engine bwrap", "target code"):
        assert checks[name]["status"] == "ok"
    assert checks["engine podman"]["status"] == "skipped"


@emulated
def test_folders_are_really_listed(doctor):
    folders = doctor("--offline")[1]["folders"]
    assert folders["status"] == "ok" or "EOVERFLOW" in folders["message"]


def test_a_target_needs_no_download_to_be_tried(doctor, tmp_path):
    can_build, checks = doctor(
        "--offline", "--target=trixie-aarch64", "--cache-dir", tmp_path / "c"
    )
    assert checks["target code"]["status"] == "ok"
    assert not can_build
    assert "builder targets prepare trixie-aarch64" in checks["Debian mirror"]["hint"]


def test_run_gives_the_advice_that_doctor_gives(doctor, machine, cli, tmp_path):
    env = machine(without=["bwrap"])
    can_build, checks = doctor("--offline", env=env)
    ran = cli.run(tiny_sdist(tmp_path, "demo", "1.0"), "--offline", env=env)
    assert (can_build, ran.status) == (False, 3)
    assert "sudo apt install bubblewrap" in checks["engine bwrap"]["hint"]
    assert ran.record["failure"]["hint"] == checks["engine bwrap"]["hint"]


def test_people_get_each_miss_with_its_command(cli, machine):
    ran = cli(
        "doctor", "--offline", env=machine(without=["apt-get", "bwrap"], **{"dpkg-deb": "false"})
    )
    assert ran.status == 3
    assert "failed  apt-get: apt-get is not installed.\n" in ran.stdout
    assert "next: Run `sudo apt install --reinstall dpkg`.\n" in ran.stdout
    assert ran.stdout.endswith("Builds cannot work yet.\n")


@emulated
def test_refused_user_namespaces_are_reported(doctor, machine):
    refusal = "echo 'unshare failed: Operation not permitted' >&2; exit 1"
    can_build, checks = doctor("--offline", env=machine(unshare=refusal, bwrap=refusal))
    assert not can_build
    assert checks["user namespaces"]["lines"] == ["unshare failed: Operation not permitted"]


@emulated
@own_handler
def test_a_sandbox_can_have_a_handler_of_its_own(doctor, cli, publish):
    _, checks = doctor("--offline", prefix=HIDING_HANDLERS)
    assert checks["binfmt"]["message"].startswith("a handler inside each sandbox")
    publish("unregistered", make=extension_sdist)
    assert cli.run("unregistered", "--emulate-all", prefix=HIDING_HANDLERS).status == 0


@emulated
@own_handler
def test_a_missing_mount_program_is_named(doctor, machine):
    _, checks = doctor("--offline", env=machine(without=["mount"]), prefix=HIDING_HANDLERS)
    assert checks["engine bwrap"]["hint"] == "Run `sudo apt install mount`."


@emulated
@own_handler
@pytest.mark.parametrize(
    ("stand_ins", "check"), [({}, "engine bwrap"), ({"qemu-arm-static": "true"}, "target code")]
)
def test_a_missing_or_unfit_qemu_is_found(doctor, machine, tmp_path, stand_ins, check):
    env = machine(without=QEMU, **stand_ins)
    _, checks = doctor(
        "--offline", "--cache-dir", tmp_path / "empty", env=env, prefix=HIDING_HANDLERS
    )
    assert checks[check]["status"] == "failed"
    assert "qemu-user-static" in checks[check]["hint"]


def test_an_index_and_a_mirror_are_asked(doctor, machine, index):
    mirror = f"--debian-mirror={index.origin.replace('//', '//user:secret@')}/debian"
    env = machine(without=["bwrap"])
    _, checks = doctor(mirror, "--retries=0", env=env)
    assert checks["index"]["status"] == "ok"
    # The target is prepared, so builds do not need the mirror yet.
    assert checks["Debian mirror"]["status"] == "warning"
    assert any(path.startswith("/debian/dists/") for path in index.paths)
    assert "secret" not in json.dumps(checks)

    index.script("/simple/*", Reply(503))
    assert doctor(mirror, "--retries=0", env=env)[1]["index"]["status"] == "failed"


def test_an_unusable_cache_is_named(doctor, tmp_path):
    (tmp_path / "file").touch()
    can_build, checks = doctor("--cache-dir", tmp_path / "file/cache")
    assert not can_build
    assert "BUILDER_CACHE_DIR" in checks["cache"]["hint"]


@pytest.mark.parametrize(
    ("free", "status"), [(10**8, "failed"), (10**9, "warning"), (10**10, "ok")]
)
def test_free_space_is_judged(monkeypatch, tmp_path, free, status):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(free))
    findings = examine(Settings(cache_dir=tmp_path, engine="none", offline=True))
    assert {each.check: each.status for each in findings}["disk"] == status
