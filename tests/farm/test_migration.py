"""A farm that an earlier release wrote, opened by this code."""

import io
import subprocess
import sys
import tarfile

import httpx
import pytest
import sqlalchemy as sa

from builder.farm.db import schema
from builder.farm.db.database import Database
from tests.support.dists import make_sdist, make_wheel
from tests.support.farm import ROOT, TARGET, install, listed

REVISIONS = {"974fd59": "0001", "cc8e6bd": "0003"}
WRITE_A_FARM = """
import os, sys
from pathlib import Path
from builder.errors import BuildFailure, Cause
from builder.records.model import BuildWarning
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
farm.publish("unloadable", "1", warnings=(BuildWarning("load", "_a does not load."),))
farm.publish("partial", "1", warnings=(BuildWarning("degraded", "It lacks WebP."),))
(getattr(farm, "order", None) or farm.submit)("waiting", "1")
farm.run("watch", "watched")
"""


def check_out(release, folder):
    command = ["git", "-C", ROOT, "archive", release, "builder", "configs", "tests/support"]
    with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(command))) as archive:
        archive.extractall(folder)
    return folder


def contents(connection, tables):
    return {t.name: connection.execute(t.select().order_by(*t.primary_key)).all() for t in tables}


@pytest.mark.parametrize(
    ("release", "kind"),
    [("974fd59", "farm"), ("974fd59", "shared_farm"), ("cc8e6bd", "shared_farm")],
)
def test_a_released_farm_opens_whole(request, release, kind, tmp_path):
    farm, released = request.getfixturevalue(kind), check_out(release, tmp_path / "released")
    command = [sys.executable, "-c", WRITE_A_FARM, tmp_path / "writer"]
    subprocess.run(command, cwd=released, env=farm.environment, check=True)
    unmigrated, old = Database(farm.config), sa.MetaData()
    with unmigrated.read() as connection:
        revision = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
        assert revision == REVISIONS[release]
        old.reflect(connection, only=lambda name, _: name in schema.metadata.tables)
        before = contents(connection, old.sorted_tables)
    unmigrated.close()

    with farm.jobstore.database.read() as connection:
        assert contents(connection, old.sorted_tables) == before
    status = farm.status()
    assert status["verifications"] == {"pending": 0, "reproduced": 1, "differs": 1}
    assert (status["files"], status["failed_rebuilds"], status["failures"]) == (
        5,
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
    assert "It lacks WebP." in httpx.get(f"{url}/project/partial/").text
    assert listed(url, "unloadable") == []

    farm.run("restore", "gone")
    farm.run("retry", "--cause", "timeout")
    farm.worker("--drain").finish()
    assert set(farm.states().values()) == {"built"}
    # Its new build has the same bytes, and found them sound.
    assert [file["filename"] for file in listed(url, "unloadable")] == [
        "unloadable-1-py3-none-any.whl"
    ]


def test_an_application_that_the_last_release_called_ready_is_completed(
    farm, index, warm_cache, tmp_path
):
    wide = 'wide; platform_machine == "aarch64"'
    index.add(make_wheel(tmp_path, "app", "1", {"app.py": "A = 1"}, [wide]))
    index.add(make_sdist(tmp_path, "wide", "1"))
    farm.environment["BUILDER_CACHE_DIR"] = str(warm_cache)
    command = [sys.executable, "-m", "builder", "farm", "add", "--deps", "app"]
    released = check_out("cc8e6bd", tmp_path / "released")
    subprocess.run(command, cwd=released, env=farm.environment, check=True)
    assert farm.states() == {"app==1": "skipped"}
    assert [each["needs"] for each in farm.status()["applications"]] == [[]]
    farm.worker("--drain").finish()
    assert farm.states() == {"app==1": "skipped", "wide==1": "built"}
    assert [each["ready"] for each in farm.status()["applications"]] == [True]
