"""What only Docker needs, and the advice when it cannot work. Client and daemon are real."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from builder.sandbox import seccomp
from builder.sandbox.docker import Docker
from builder.sandbox.emulation import runs_natively
from builder.sandbox.session import run_tool
from builder.util.trees import put_file
from tests.support.projects import tiny_sdist
from tests.support.sandboxes import HIDING_HANDLERS, path_with, view

pytestmark = pytest.mark.usefixtures("docker")

# Their messages differ from one release to the next.
CLIENTS = sorted(
    {
        os.path.realpath(found)
        for each in os.get_exec_path()
        if (found := shutil.which("docker", path=each))
    }
)
NEW_USER = ["unshare", "--map-root-user", "--mount"]


@pytest.fixture
def sh(root, warm_cache, tmp_path):
    def sh(script, **options):
        spec = view(root.path, root.platform, tmp_path / "box", **options)
        for mount in spec.mounts:
            if mount.writable:
                os.chown(mount.source, os.geteuid(), os.getegid())
        status, lines = run_tool(Docker(root.platform, warm_cache), spec, ["sh", "-ec", script])
        assert status == 0, lines
        return lines

    return sh


@pytest.fixture
def refusal(cli, tmp_path):
    """What `run` says, once `doctor` is seen to say the same."""

    def refusal(*flags, **options):
        flags = ("--engine=docker", "--offline", *flags)
        ran = cli.run(tiny_sdist(tmp_path, "refused", "1.0"), *flags, **options)
        report = json.loads(cli("doctor", "--json", *flags, **options).stdout)
        (check,) = (each for each in report["checks"] if each["check"] == "engine docker")
        said = [f"{each['message']} {each['hint']}" for each in (ran.record["failure"], check)]
        assert (ran.status, ran.cause, check["status"], said[0]) == (3, "host", "failed", said[1])
        return said[0]

    return refusal


@pytest.mark.skipif(os.geteuid(), reason="only root can give files to another user")
@pytest.mark.parametrize("ids", [(1000, 1000), (1001, 121)])
def test_every_user_gets_the_usual_ids_and_owns_what_is_made(sh, monkeypatch, tmp_path, ids):
    monkeypatch.setattr(os, "geteuid", lambda: ids[0])
    monkeypatch.setattr(os, "getegid", lambda: ids[1])
    said = sh("id; touch /build/made; stat -c %u:%g /build/made; test ! -w /")
    assert said == ["uid=1000(builder) gid=1000(builder) groups=1000(builder)", "1000:1000"]
    made = (tmp_path / "box/build/made").stat()
    assert (made.st_uid, made.st_gid) == ids


def test_without_user_namespaces_the_user_keeps_its_name(sh, monkeypatch):
    monkeypatch.setitem(seccomp._NAMESPACE_FLAGS, "user", 0x10000000)
    said = sh("id -u; id -un; touch /build/made; test ! -w /; grep CapBnd /proc/self/status")
    assert said == [str(os.geteuid()), "builder", f"CapBnd:\t{0:016}"]


def test_the_clients_proxies_stay_out_and_any_variable_gets_in(sh, monkeypatch, tmp_path):
    proxies = {"default": {"httpsProxy": "http://me:secret@proxy.example", "noProxy": "secret"}}
    put_file(tmp_path, "client/config.json", json.dumps({"proxies": proxies}))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "client"))
    said = sh("env | grep -i proxy", environment={"no_proxy": "our $own 'one'"})
    assert said == ["no_proxy=our $own 'one'"]


def test_the_daemon_need_not_see_the_temporary_folder(sh, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    assert sh("echo works") == ["works"]


def test_docker_is_the_last_resort(cli, publish, tmp_path):
    publish("resort")
    broken = "echo 'setting up uid map: Permission denied' >&2; exit 1"
    path = f"{path_with(tmp_path / 'bin', bwrap=broken, podman=broken)}:{os.environ['PATH']}"
    ran = cli.run("resort", env={"PATH": path})
    assert (ran.status, ran.record["host"]["engine"]) == (0, "docker")
    assert "Using docker, since bwrap fails. " in ran.stderr


@pytest.mark.parametrize("client", CLIENTS)
def test_a_stopped_daemon_and_a_closed_socket_are_told_apart(refusal, client, tmp_path_factory):
    (place := tmp_path_factory.mktemp("d") / "run/docker.sock").parent.mkdir()
    path = f"{Path(client).parent}:{os.environ['PATH']}"
    env = {"DOCKER_HOST": f"unix://{place}", "PATH": path}
    assert refusal(env=env).endswith(f"{place}. Run `sudo systemctl start docker`.")

    like_any_user = [] if os.geteuid() else ["setpriv", "--bounding-set=-dac_override"]
    with socket.create_server(str(place), family=socket.AF_UNIX):
        place.chmod(0)
        assert "sudo usermod -aG docker" in refusal(env=env, prefix=like_any_user)


def test_a_remote_daemon_is_refused_before_it_is_asked(refusal):
    said = refusal(env={"DOCKER_HOST": "ssh://me:secret@docker.example"})
    assert "is remote" in said and "unset DOCKER_HOST" in said and "secret" not in said


def test_a_context_can_name_the_remote_daemon(refusal, tmp_path):
    env = {"DOCKER_CONFIG": str(tmp_path / "client"), "DOCKER_HOST": ""}
    with socket.socket() as unused:
        unused.bind(("127.0.0.2", 0))
        host = "host=tcp://{}:{}".format(*unused.getsockname())
        for command in (["create", "far", "--docker", host], ["use", "far"]):
            subprocess.run(["docker", "context", *command], env=os.environ | env, check=True)
        said = refusal(env=env)
    assert "is remote" in said and "docker context use default" in said


def test_a_daemon_that_does_not_see_the_cache_is_named(refusal, tmp_path):
    (cache := tmp_path / "private").mkdir()
    private = [*NEW_USER, "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', cache]
    assert "BUILDER_CACHE_DIR" in refusal("--cache-dir", cache, prefix=private)


def test_containers_that_cannot_be_watched_are_refused(refusal):
    said = refusal(prefix=[*NEW_USER, "--pid", "--fork", "--mount-proc"])
    assert "no limit would hold" in said


def test_the_hosts_handler_is_asked_for(refusal, target):
    if runs_natively(target.platform):
        pytest.skip("this machine needs no handler")
    said = refusal(prefix=HIDING_HANDLERS)
    assert "binfmt handler for armv7l" in said and "binfmt-support" in said
