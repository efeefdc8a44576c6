"""Whole commands under Podman and Docker: bubblewrap's results, and no container left."""

import os
import signal
import subprocess

import pytest

from builder.sandbox.container import _trial_spec
from builder.sandbox.session import run_tool
from tests.pipeline.test_manylinux import TOOLS
from tests.support.projects import extension_sdist
from tests.support.sandboxes import (
    eventually,
    is_running,
    sandbox_of,
    unique_sleep,
)
from tests.support.targets import TARGETS_IN_CI, mixed_sdist

both_engines = pytest.mark.parametrize("engine", ["podman", "docker"], indirect=True)


@pytest.mark.parametrize(
    ("engine", "name"),
    [("podman", TARGETS_IN_CI[0]), *(("docker", each) for each in TARGETS_IN_CI)],
    indirect=["engine"],
)
def test_the_wheel_is_bubblewraps(engine, cli, tmp_path, name):
    sdist = mixed_sdist(tmp_path, "mixed", "1.0")
    expected, actual = (
        cli.run(sdist, "--target", name, "--engine", each) for each in ("bwrap", engine.name)
    )
    assert (actual.status, actual.record["host"]["engine"]) == (0, engine.name), actual.stderr
    for key in ("wheel", "host_speed_tools"):
        assert actual.record[key] == expected.record[key]


@pytest.mark.parametrize("engine", ["docker"], indirect=True)
def test_an_application_is_built_tested_verified_and_entered(engine, cli, publish, mirror):
    cli.environment["BUILDER_ENGINE"] = engine.name
    mirror(*TOOLS)
    publish("part", make=extension_sdist)
    publish("whole", requires=["part"])
    test = "test -S /dev/log && python -c 'import whole, _part; print(_part.value)'"

    ran = cli("run", "whole", "--deps", "--manylinux", "--test-command", test)

    assert ran.status == 0, ran.stderr
    assert list(ran.folder.glob("part-1.0-*manylinux*.whl"))
    (record,) = ran.folder.glob("part-*.record.json")
    assert cli("verify", record).status == 0
    entered = cli("shell", "wheelhouse", input=f"{test}; exit 7")
    assert (entered.status, entered.stdout) == (7, "42\n")


@both_engines
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=lambda each: each.name)
def test_the_end_of_builder_ends_the_container(engine, cli, publish, ending):
    sleep = unique_sleep()
    publish("slow", build=f"run('setsid {sleep} & wait')")
    with cli.start("run", "slow", "--engine", engine.name, start_new_session=True) as process:
        try:
            listing = [engine.name, "ps", "--all", "--quiet", f"--filter=name={sandbox_of(sleep)}"]
            assert subprocess.check_output(listing)
        finally:
            os.killpg(process.pid, ending)  # As a terminal does.
        assert "Traceback" not in process.stderr.read()
    if ending == signal.SIGKILL:
        eventually(lambda: not subprocess.check_output(listing))
    assert not subprocess.check_output(listing) and not is_running(sleep)


@both_engines
def test_calls_that_no_build_needs_are_refused(engine, target, tmp_path):
    # The host's own programs: QEMU would refuse these calls by itself.
    script = """
        setarch --addr-no-randomize true && echo fixed addresses
        for kind in net mount pid; do unshare --user --$kind true 2>&- || echo no $kind; done
    """
    _, lines = run_tool(engine, _trial_spec(target.platform, tmp_path), ["sh", "-c", script])
    assert lines == ["fixed addresses", "no net", "no mount", "no pid"]
