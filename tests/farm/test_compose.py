"""The compose file's farm, in containers. `scripts/farm_chaos.py` has the long run of faults."""

import json
import os
import subprocess
import zipfile
from io import BytesIO

import httpx
import pytest

from builder.sandbox import seccomp
from scripts.farm_chaos import Trial
from tests.support import compose
from tests.support.farm import TARGET, listed
from tests.support.sandboxes import require_engine
from tests.support.servers import S3, Postgres, wait_for

SNOOP = """
import json, socket
seen = {{"text": repr(os.environ), "reached": []}}
for path in glob.glob("/proc/*/environ") + glob.glob("/proc/*/cmdline"):
    try:
        seen["text"] += open(path, errors="replace").read()
    except OSError:
        pass
for address in {services!r}:
    try:
        socket.create_connection(address, 5).close()
        seen["reached"].append(address)
    except OSError:
        pass
files["seen.json"] = json.dumps(seen)
"""
MOUNTING = {"mount", "umount2", "pivot_root"}
MOUNTING |= {"fsconfig", "fsmount", "fsopen", "mount_setattr", "move_mount", "open_tree"}


@pytest.fixture(scope="module")
def docker():
    require_engine("docker")
    if not (compose.program() and S3.program() and Postgres.program()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Run `scripts/setup --dev`.")


@pytest.fixture(scope="module")
def farm(docker, tmp_path_factory, warm_cache):
    folder = tmp_path_factory.mktemp("compose")
    quick = {"worker_timeout": 8, "retry_delay": 1, "min_free_disk": 0}
    with compose.ComposeFarm(folder, warm_cache, workers=2, **quick) as farm:
        yield farm


def test_the_farm_recovers_from_faults_and_loses_nothing(farm):
    faults = ["cut-from-both", "crash-database", "crash-store"]
    assert Trial(farm, seed=1, outage=0).run(faults, count=10) == []


def test_a_build_can_neither_see_the_credentials_nor_reach_what_they_open(farm):
    services = [(farm.address("database"), 5432), (farm.address("store"), 8333)]
    farm.release("snoop", "1", build=SNOOP.format(services=services))
    farm.run("add", "snoop")
    url = f"http://{farm.address('server', 'default')}:8080"
    (file,) = wait_for(lambda: listed(url, "snoop"))
    wheel = httpx.get(f"{url}/{TARGET}/simple/snoop/{file['url']}").content
    seen = json.loads(zipfile.ZipFile(BytesIO(wheel)).read("seen.json"))

    workers_own = farm.compose("exec", "-T", "worker", "cat", "/proc/1/environ", "/proc/1/status")
    for password in farm.passwords.values():
        assert password in workers_own
        assert password not in seen["text"]
    assert "PATH" in seen["text"]
    assert seen["reached"] == []
    for limit in (f"Uid:\t{compose.WORKER_ID}", "CapBnd:\t0000000000000000", "Seccomp:\t2"):
        assert limit in workers_own
    assert httpx.get(f"http://{services[1][0]}:8333/farm/farm-id").status_code == 403


def configuration(**variables):
    file = compose.SHIPPED / "compose.yaml"
    command = [*compose.program(), "-f", file, "--env-file", os.devnull, "config", "--format=json"]
    variables["PATH"] = os.environ["PATH"]
    return subprocess.run(command, env=variables, capture_output=True, text=True)


@pytest.mark.parametrize(("given", "missing"), [("DATABASE", "STORE"), ("STORE", "DATABASE")])
def test_there_is_no_default_password(docker, given, missing):
    done = configuration(**{f"FARM_{given}_PASSWORD": "given"})
    assert done.returncode
    assert f"FARM_{missing}_PASSWORD" in done.stderr


def test_only_the_server_has_a_port_and_every_part_a_health_check(docker):
    done = configuration(FARM_DATABASE_PASSWORD="one", FARM_STORE_PASSWORD="two")
    services = json.loads(done.stdout)["services"]
    assert [name for name, service in services.items() if "ports" in service] == ["server"]
    assert all("healthcheck" in service for service in services.values())


def test_a_worker_is_refused_what_a_container_of_builder_is_but_mounts_and_namespaces():
    def refused(profile):
        rules = profile["syscalls"]
        return {(name, str(rule.get("args") or "")) for rule in rules for name in rule["names"]}

    shipped = refused(json.loads((compose.SHIPPED / "seccomp.json").read_text()))
    own = refused(json.loads(json.dumps(seccomp.profile())))
    allowed = {name for name, _ in own - shipped}
    assert allowed == MOUNTING | {"clone", "clone3", "unshare"}
