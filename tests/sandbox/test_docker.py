"""What container engines add by themselves. Docker is a stand-in that hands `run` to Podman."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from builder.sandbox.docker import Docker
from builder.sandbox.podman import Podman
from builder.sandbox.protocol import USER_ID, Mount, SandboxSpec
from builder.sandbox.session import run_tool
from builder.targets.definition import load_target
from builder.util.trees import make_folder, put_file
from tests.support.sandboxes import path_with, view

STAND_IN = """
images=$(dirname "$0")/images
echo "$1" >>"$images.log"
case $1 in
  info) echo '[{security}]' ;;
  image) test -d "$images/${{3#*:}}" ;;
  import) mkdir -p "$images/${{3#*:}}" && tar -xC "$images/${{3#*:}}" ;;
  run)
    shift && set -- run --env=HTTPS_PROXY=from-config.json --env=no_proxy=from-config.json "$@"
    for word; do
      shift
      case $word in
        localhost/*) set -- "$@" --rootfs "$images/${{word#*:}}" ;;
        --pids-limit=*) ;;
        *) set -- "$@" "$word" ;;
      esac
    done
    exec podman --log-level=error --runtime=runc --cgroup-manager=cgroupfs "$@" ;;
esac
"""


@pytest.mark.skipif(not shutil.which("podman"), reason="podman is not installed")
def test_a_skeleton_is_imported_once_and_the_guest_owns_our_files(
    tmp_path, monkeypatch, host_target
):
    script = STAND_IN.format(security='"name=rootless"' if os.geteuid() else "")
    monkeypatch.setenv("PATH", path_with(tmp_path / "bin", docker=script))
    platform = load_target(str(host_target)).platform
    root, build = make_folder(tmp_path / "root"), make_folder(tmp_path / "build")
    for name in ("bin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    for name in ("usr", "build"):
        make_folder(root / name)
    put_file(root, "etc/passwd", f"root:x:0:0::/:\nbuilder:x:{USER_ID}:{USER_ID}::/:\n")
    for name in ("group", "hostname", "hosts", "resolv.conf"):
        put_file(root, f"etc/{name}", "")
    mounts = [Mount(Path("/usr"), "/usr"), Mount(build, "/build", writable=True)]
    spec = SandboxSpec(root, platform, mounts, {"PATH": "/bin", "no_proxy": "ours"}, tmp_path)
    script = "id -un; touch /build/made; touch /etc/made 2>&- || echo read-only"
    command = ["sh", "-c", f"{script}; echo $HTTPS_PROXY$no_proxy"]

    for _ in range(2):
        assert run_tool(Docker(platform), spec, command) == (0, ["builder", "read-only", "ours"])

    assert (build / "made").stat().st_uid == os.geteuid()
    # One image for the trial, and one for the root.
    assert (tmp_path / "bin/images.log").read_text().split().count("import") == 2


def test_a_shell_gets_the_keys_that_would_detach_a_container(engine, root, tmp_path):
    spec = view(root.path, root.platform, tmp_path)
    command = ["od", "-An", "-tx1", "-N3"]
    with engine.start(spec, command, stdin=subprocess.PIPE, output=subprocess.PIPE) as started:
        output, _ = started.process.communicate(b"\x10\x11\n", timeout=120)
    assert output.split() == [b"10", b"11", b"0a"]


@pytest.mark.skipif(not shutil.which("podman"), reason="podman is not installed")
def test_the_hosts_default_mounts_are_left_out(root, tmp_path, monkeypatch):
    secrets = put_file(tmp_path, "secrets/key", "").parent
    conf = put_file(tmp_path, "mounts.conf", f"{secrets}:/run/secrets\n")
    configured = f'exec {shutil.which("podman")} --default-mounts-file={conf} "$@"'
    put_file(tmp_path, "bin/podman", f"#!/bin/sh\n{configured}\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    spec = view(root.path, root.platform, tmp_path / "box")
    assert run_tool(Podman(root.platform), spec, ["ls", "/run"]) == (0, [])
