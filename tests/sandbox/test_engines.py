"""The choice of an engine, and the advice when one cannot work."""

import pytest

from builder.errors import BuildFailure, Cause
from builder.sandbox import emulation
from builder.sandbox.engines import choose_engine
from builder.settings import Settings
from builder.targets.definition import load_target
from tests.support.sandboxes import path_with

REFUSED = "echo 'setting up uid map: Permission denied' >&2; exit 1"


@pytest.fixture
def choose(monkeypatch, tmp_path, host_target):
    def choose(engine=None, **programs):
        monkeypatch.setenv("PATH", path_with(tmp_path / "bin", **programs))
        return choose_engine(Settings(engine=engine, cache_dir=tmp_path / "cache"), host.platform)

    host = load_target(str(host_target))
    monkeypatch.setattr(emulation, "SYSCTL", tmp_path / "sysctl")
    return choose


@pytest.mark.parametrize(
    ("programs", "chosen"),
    [
        ({"bwrap": "true", "podman": "true"}, "bwrap"),
        ({"bwrap": REFUSED, "podman": "true"}, "podman"),
    ],
)
def test_the_first_engine_that_works_is_chosen(choose, programs, chosen):
    assert choose(**programs).name == chosen


def test_with_no_engine_the_advice_is_bubblewraps_even_where_none_would_work(choose):
    with pytest.raises(BuildFailure) as failure:
        choose(podman=REFUSED, docker=REFUSED)
    assert failure.value.cause is Cause.HOST
    assert "sudo apt install bubblewrap" in failure.value.hint


def test_a_named_engine_is_never_replaced(choose):
    with pytest.raises(BuildFailure, match="podman is not installed"):
        choose("podman", bwrap="true")


@pytest.mark.parametrize("engine", ["bwrap", "podman"])
@pytest.mark.parametrize(
    ("setting", "value", "mend"),
    [
        ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
        ("kernel.unprivileged_userns_clone", "0", "1"),
        ("user.max_user_namespaces", "0", "16384"),
    ],
)
def test_the_setting_that_forbids_user_namespaces_is_named(choose, engine, setting, value, mend):
    file = emulation.SYSCTL.joinpath(*setting.split("."))
    file.parent.mkdir(parents=True)
    file.write_text(f"{value}\n")
    with pytest.raises(BuildFailure) as failure:
        choose(engine, **{engine: REFUSED})
    assert f"sudo sysctl {setting}={mend}" in failure.value.hint


@pytest.mark.parametrize(
    ("engine", "complaint", "advice"),
    [
        ("bwrap", "bwrap: Unknown option --disable-userns", "0.8 or later"),
        ("bwrap", "mount: /proc/sys/fs/binfmt_misc: permission denied.", "binfmt-support"),
        ("podman", "command required for rootless mode: newuidmap", "apt install uidmap"),
    ],
)
def test_an_engines_complaint_becomes_advice(choose, engine, complaint, advice):
    with pytest.raises(BuildFailure) as failure:
        choose(engine, **{engine: f"echo '{complaint}' >&2; exit 1"})
    assert advice in failure.value.hint
    assert failure.value.lines == (complaint,)


def test_podman_is_tried_again_with_runc(choose):
    picky = 'case "$*" in *--runtime=runc*) exit 0 ;; esac; exit 126'
    assert choose("podman", podman=picky, runc="true").name == "podman"


@pytest.mark.parametrize(("page_size", "native"), [(4096, True), (16384, False)])
def test_armhf_is_emulated_on_large_pages(monkeypatch, tmp_path, page_size, native):
    monkeypatch.setenv("PATH", path_with(tmp_path / "bin", setarch="true"))
    monkeypatch.setattr(emulation, "host_architecture", lambda: "arm64")
    monkeypatch.setattr(emulation.os, "sysconf", lambda name: page_size)
    assert emulation.runs_natively(load_target("bookworm-armv7l").platform) is native
