"""A farm that the first release wrote, opened by this code."""

import io
import subprocess
import sys
import tarfile

import httpx
import pytest
import sqlalchemy as sa

from builder.farm.db import schema
from builder.farm.db.database import Database
from builder.farm.store import requires
from tests.support.farm import ROOT, TARGET, install

RELEASE = "974fd59"
WRITE_A_FARM = """
import os, sys
from pathlib import Path
from builder.errors import BuildFailure, Cause
from tests.support import standin
from tests.support.farm import Farm

farm = Farm(Path(sys.argv[1]))
farm.environment |= {k: v for k, v in os.environ.items() if k.startswith("BUILDER_")}
metadata = "Metadata-Version: 2.1\\nName: app\\nVersion: 1\\nRequires-Dist: Steady>=1\\n"
farm.publish("app", "1", files={"app-1.dist-info/METADATA": metadata})
farm.run("retry", "app", "--built")
farm.finish("app", files={"app-1.dist-info/METADATA": metadata})
for name in ("steady", "stamped", "fragile", "gone"):
    farm.publish(name, "1")
farm.run("withdraw", "gone", "--reason", "It crashes.")
farm.plan("stamped", "differ")
for name in ("steady", "steady", "stamped"):
    farm.run("verify", name)
    farm.finish(name)

def refuse(*arguments, **options):
    raise BuildFailure(Cause.BUILD_ERROR, "No.")

standin.verify = refuse
farm.run("verify", "fragile")
farm.finish("fragile")
farm.publish("broken", "1", "2", cause=Cause.TIMEOUT)
farm.publish("delayed", "1", cause=Cause.HOST)
farm.order("waiting", "1")
farm.run("watch", "watched")
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    command = ["git", "-C", ROOT, "archive", RELEASE, "builder", "configs", "tests/support"]
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(command))) as archive:
        archive.extractall(folder)
    return folder


def contents(connection, tables):
    return {t.name: connection.execute(t.select().order_by(*t.primary_key)).all() for t in tables}


def test_a_released_farm_opens_whole(any_farm, released, tmp_path):
    farm = any_farm
    command = [sys.executable, "-c", WRITE_A_FARM, tmp_path / "writer"]
    subprocess.run(command, cwd=released, env=farm.environment, check=True)
    unmigrated, old = Database(farm.config), sa.MetaData()
    with unmigrated.read() as connection:
        assert connection.scalar(sa.text("SELECT version_num FROM alembic_version")) == "0001"
        old.reflect(connection, only=lambda name, _: name in schema.metadata.tables)
        before = contents(connection, old.sorted_tables)
    unmigrated.close()

    status = farm.status()
    with farm.jobstore.database.read() as connection:
        assert contents(connection, old.sorted_tables) == before
    assert status["verifications"] == {"pending": 0, "reproduced": 1, "differs": 1}
    assert (status["files"], status["failed_rebuilds"], status["failures"]) == (
        4,
        1,
        {"timeout": 2},
    )
    assert "delayed 1" in farm.run("jobs", "--cause", "host")
    farm.run("check", "--thorough")

    url = farm.serve()
    done = install("pip", f"{url}/{TARGET}/simple/", tmp_path / "site", "app")
    assert "app-1" in done.stdout, done.stderr
    assert "app-1-py3-none-any.whl</a>" in httpx.get(f"{url}/build/2/").text
    assert ">2 jobs<" in httpx.get(f"{url}/jobs?state=failed").text
    (file,) = httpx.get(f"{url}/project/app/json").json()["releases"]["1"]["files"].values()
    assert file["pip_dependencies"] == ["steady"]
    requires.fill_in(farm.jobstore.database, farm.store)
    filled = farm.rows(sa.select(schema.files.c.requires_dist).order_by(schema.files.c.build_id))
    assert filled == [(["Steady>=1"],), *[([],)] * 4]

    farm.run("restore", "gone")
    farm.run("retry", "--cause", "timeout")
    farm.worker("--drain").finish()
    assert set(farm.states().values()) == {"built"}
