"""What only Podman needs."""

import os
import shutil

import pytest

from builder.sandbox import emulation
from builder.sandbox.podman import Podman
from builder.sandbox.session import run_tool
from builder.util.trees import put_file
from tests.support.sandboxes import require_engine, view


@pytest.fixture
def sh(root, warm_cache, tmp_path):
    require_engine("podman")
    spec = view(root.path, root.platform, tmp_path / "box")
    return lambda script: run_tool(Podman(root.platform, warm_cache), spec, ["sh", "-c", script])


def test_the_hosts_default_mounts_are_left_out(sh, tmp_path, monkeypatch):
    secrets = put_file(tmp_path, "secrets/key", "").parent
    conf = put_file(tmp_path, "mounts.conf", f"{secrets}:/run/secrets\n")
    configured = f'exec {shutil.which("podman")} --default-mounts-file={conf} "$@"'
    put_file(tmp_path, "bin/podman", f"#!/bin/sh\n{configured}\n", 0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    assert sh("ls /run") == (0, [])


@pytest.mark.skipif(not emulation.has_own_handlers(), reason="this needs Linux 6.7")
def test_a_container_can_have_a_hidden_handler_of_its_own(sh, root, tmp_path, monkeypatch):
    if emulation.runs_natively(root.platform):
        pytest.skip("this machine needs no handler")
    script = f"grep -q ' - binfmt_misc ' /proc/self/mountinfo && ls {emulation.BINFMT}"
    monkeypatch.setattr(emulation, "BINFMT", tmp_path / "no-handlers")
    assert sh(script) == (0, [])
