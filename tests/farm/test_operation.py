"""Settings, migrations, retention and backup."""

import html
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from urllib.parse import urljoin

import httpx
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from builder.errors import Cause
from builder.farm.config import FarmConfig
from builder.farm.db import database, heartbeats, schema
from builder.farm.store.files import FileKind
from builder.farm.web import site
from builder.farm.worker.shared import FarmWheels
from builder.records.model import Failure
from tests.support import standin
from tests.support.farm import ROOT, TARGET, Farm, install
from tests.support.servers import wait_for


@pytest.mark.filterwarnings("ignore:.*expression-based index", "ignore:.*approximate signature")
@pytest.mark.parametrize("kind", ["farm", "postgres_farm"])
def test_the_migrations_make_the_schema(request, kind):
    with request.getfixturevalue(kind).jobstore.database.read() as connection:
        ours = {
            "include_name": lambda name, kind, _: kind != "table" or name in schema.metadata.tables
        }
        context = MigrationContext.configure(connection, opts=ours)
        assert compare_metadata(context, schema.metadata) == []
    scripts = ScriptDirectory(ROOT / "builder/farm/db/migrations")
    assert scripts.get_heads() == [database.REVISION]


def test_a_database_from_a_later_builder_is_left_alone(farm):
    with farm.jobstore.database.write() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    assert "Upgrade builder" in farm.run("status", status=2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("verify-shar = 1", "Did you mean verify-share"),
        ("verify_share = 5", "verify-share"),
        ('schedule = "daily"', "not a cron schedule"),
        ('schedule = "0 0 31 2 *"', "never falls due"),
        ('store = "s3://my bucket/farm"', "s3://BUCKET"),
        ('database = "mysql://user:hunter2@db.example/farm"', "postgresql://"),
        ('store = "s3://key:hunter2@bucket"', "s3://BUCKET"),
    ],
)
def test_bad_settings_are_explained(farm, tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    farm.submit("demo", "1")
    said = farm.run("check", "--farm-config", tmp_path / "mine.toml", status=2)
    assert message in said
    assert "hunter2" not in said


def test_a_flag_outranks_a_variable_which_outranks_the_file(monkeypatch):
    monkeypatch.setenv("BUILDER_FARM_PORT", "1")
    monkeypatch.setenv("BUILDER_FARM_SLOTS", "3")
    config = FarmConfig.load({"port": "2"}, ROOT / "configs/farm/farm.toml")
    assert (config.port, config.slots, config.verify_share) == (2, 3, 0.25)


def test_a_folder_that_is_not_a_farms_is_explained(farm):
    farm.config.dir.mkdir()
    (farm.config.dir / "farm.sqlite").write_text("something else entirely" * 10)
    assert "not a database" in farm.run("status", status=3)


@pytest.mark.parametrize(
    ("absent", "arguments", "tool"),
    [("dbos", ["up"], "-m pip install"), ("dbos pip", [], "uv pip install --python")],
)
def test_without_the_extra_the_command_says_how_to_install_it(absent, arguments, tool):
    code = f"import sys; sys.modules.update(dict.fromkeys({absent.split()})); "
    code += "from builder.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", code, "farm", *arguments], capture_output=True, text=True
    )
    assert done.returncode == 2
    assert re.search(f"{tool} .*'dbos>=", done.stdout + done.stderr)


def test_a_build_requirement_from_one_machine_reaches_another(any_farm, tmp_path):
    def machine():
        return FarmWheels(any_farm.jobstore.database, any_farm.store)

    large = {"blob": os.urandom(6 * 2**20)}
    built = standin.result(tmp_path / "here", "tool", "1", TARGET, files=large)
    assert machine().get("key", tmp_path / "there") is None
    machine().put("key", built.record, built.wheel)
    record, wheel = machine().get("key", tmp_path / "there")
    assert (record, wheel.read_bytes()) == (built.record, built.wheel.read_bytes())
    any_farm.store.delete(FileKind.WHEELS, record.wheel.sha256)
    assert machine().get("key", tmp_path / "elsewhere") is None


def test_prune_keeps_wheels_and_the_last_word_on_each_job(farm):
    farm.publish("mended", "1", cause=Cause.BUILD_ERROR, log="first try")
    farm.run("retry", "mended")
    farm.finish("mended")
    farm.publish("broken", "1", cause=Cause.BUILD_ERROR)
    assert "Attempts forgotten: 0. Files deleted: 0" in farm.run("prune")
    assert "Attempts forgotten: 1. Files deleted: 0" in farm.run("prune", "--days", 0)
    stored = next((farm.config.dir / "store").glob("wheels/*/*"))
    stored.with_name(f"{stored.name}#1").write_text("half written")
    for path in (farm.config.dir / "store").rglob("*"):
        os.utime(path, (0, 0))
    assert "Files deleted: 3" in farm.run("prune")
    assert "has every file" in farm.run("check", "--thorough")
    assert (farm.status()["files"], farm.status()["causes"]) == (1, {"build-error": 1})


def test_a_store_is_used_only_with_its_own_catalogue(farm, tmp_path):
    farm.publish("demo", "1")
    elsewhere = f"sqlite:///{tmp_path}/empty.sqlite"
    farm.run("skip", "other==1", "--reason", "to make a farm", BUILDER_FARM_DATABASE=elsewhere)
    assert "another farm" in farm.run("prune", status=2, BUILDER_FARM_DATABASE=elsewhere)
    worker = farm.worker("--drain", BUILDER_FARM_STORE=str(tmp_path / "local"))
    worker.finish(status=2)
    assert "same `store` setting" in worker.output


def test_a_server_whose_store_has_gone_is_not_healthy(farm):
    farm.publish("demo", "1")
    url = farm.serve()
    assert httpx.get(f"{url}/healthz").status_code == 200
    shutil.rmtree(farm.config.dir / "store")
    assert httpx.get(f"{url}/healthz").status_code == 503


def test_a_backup_restores_wheels_and_the_queue(farm, tmp_path):
    farm.publish("done", "1")
    farm.submit("waiting", "1")
    with Farm(tmp_path / "restored", verify_share=0) as restored:
        restored.config.dir.mkdir()
        with closing(sqlite3.connect(farm.config.dir / "farm.sqlite")) as live:
            live.execute("VACUUM INTO ?", [str(restored.config.dir / "farm.sqlite")])
        assert "not this farm's store" in restored.run("check", status=2)
        shutil.copy(farm.config.dir / "store" / "farm-id", restored.config.dir / "store")
        assert "is missing" in restored.run("check", status=1)
        shutil.copytree(
            farm.config.dir / "store", restored.config.dir / "store", dirs_exist_ok=True
        )
        restored.run("check", "--thorough")
        restored.worker("--drain").finish()
        assert restored.states() == {"done==1": "built", "waiting==1": "built"}
        assert restored.rows(sa.text("PRAGMA journal_mode")) == [("wal",)]


def test_an_export_follows_a_restore_from_backup(farm, tmp_path):
    farm.publish("kept", "1")
    farm.submit("stamped", "1")
    with Farm(tmp_path / "restored", verify_share=0) as restored:
        shutil.copytree(farm.config.dir / "store", restored.config.dir / "store")
        with closing(sqlite3.connect(farm.config.dir / "farm.sqlite")) as live:
            live.execute("VACUUM INTO ?", [str(restored.config.dir / "farm.sqlite")])
        farm.finish("stamped", content="# before")
        farm.publish("lost", "1")
        farm.run("export", tmp_path / "site")
        root = tmp_path / "site" / TARGET / "simple"
        kept = (root / "kept" / "kept-1-py3-none-any.whl").stat()

        restored.finish("stamped", content="# after!")
        restored.run("export", tmp_path / "site")
    done = install("pip", root.as_uri(), tmp_path / "installed", "kept", "stamped")
    assert done.returncode == 0, done.stderr
    assert "# after!" in (tmp_path / "installed" / "stamped.py").read_text()
    assert (root / "kept" / "kept-1-py3-none-any.whl").stat().st_ino == kept.st_ino
    assert not (root / "lost").exists()


def test_every_route_answers_from_postgresql_and_a_bucket(shared_farm, postgres):
    shared_farm.publish("demo", "1")
    shared_farm.submit("demo", "2")
    url = shared_farm.serve(BUILDER_FARM_PUBLIC_URL="http://wheels.example/arm/")
    paths = "/ /search?q=em /jobs /queue /stats /metrics /healthz /project/demo/json /build/1/"
    paths += f" /build/1/log.txt /{TARGET}/simple/ /{TARGET}/simple/demo/demo-1-py3-none-any.whl"
    with httpx.Client(base_url=url) as client:
        for path in paths.split():
            assert client.get(path).status_code == 200, path
        page = client.get("/project/demo/").text
        assert f"http://wheels.example/arm/{TARGET}/simple/demo/ --trusted-host wheels.ex" in page
        assert 'href="/arm/static/style.css"' in page

        postgres.stop()
        try:
            outage = client.get(f"/{TARGET}/simple/demo/"), client.get("/healthz")
        finally:
            postgres.start()
        assert [reply.status_code for reply in outage] == [503, 503]
        assert client.get("/healthz").status_code == 200


@pytest.fixture
def get(farm):
    with httpx.Client(base_url=farm.serve()) as client:
        yield lambda path: client.get(path).raise_for_status().text


@pytest.mark.parametrize("is_alive", [True, False])
def test_a_running_job_is_counted_once_and_a_lost_workers_is_queued(farm, get, is_alive):
    farm.publish("demo", "1")
    farm.run("verify", "demo")
    farm.submit("demo", "2")
    with farm.jobstore.database.write() as connection:
        queued = schema.jobs.update().where(schema.jobs.c.state == "queued")
        connection.execute(queued, {"state": "running", "slot": "far/0"})
    facts = {"id": "far/0", "worker": "far", "version": "1", "targets": [TARGET], "paused": ""}
    facts |= {"cores": 1, "memory": 1}
    heartbeats.report(farm.jobstore.database, facts, valid_for=1000 if is_alive else -1)

    page, state = get("/queue"), "running" if is_alive else "queued"
    figures = re.findall(r"<strong>(\d+)</strong> <span>([\w ]+)", page)
    assert [each for each in figures if each[0] != "0"] == [
        ("1", f"builds {state}"),
        ("1", "to verify"),
    ]
    assert ("Working on demo" in page) == is_alive
    assert farm.states()["demo==2"] == state
    assert [("demo 2" in get(f"/jobs?state={s}")) for s in ("running", "queued")] == [
        is_alive,
        not is_alive,
    ]


def test_a_large_farm_is_counted_in_the_background(farm, monkeypatch):
    monkeypatch.setattr(site, "_SMALL", 0)
    monkeypatch.setattr(site, "_SHORTEST_PAUSE", 0.5)
    farm.submit("demo", "1")
    large = site.Site(farm.config, farm.jobstore.database, farm.store)
    assert large.figures().totals.jobs["queued"] == 1
    farm.submit("demo", "2")
    wait_for(lambda: large.figures().totals.jobs["queued"] == 2)
    large.close()


def test_projects_watches_groups_and_attempts_have_further_pages(farm, get):
    for number in range(51):
        farm.submit(f"lib{number:02}" if number % 2 else f"{number:02}lib", "1")
    farm.run("watch", *(f"absent{number:02}" for number in range(51)))
    for _ in range(51):
        farm.finish("lib01", cause=Cause.BUILD_ERROR)
        farm.run("retry", "lib01")
    for number in range(0, 22, 2):
        failure = Failure(cause=Cause.LIMIT, message=f"Limit {number:02}.")
        farm.finish(f"{number:02}lib", cause=Cause.LIMIT, failure=failure)
    for path, last in (
        ("/search?q=lib", ">50lib<"),
        ("/queue", "absent50"),
        ("/jobs?state=failed", "<p>Limit 20."),
        ("/build/51/", '"/build/1/"'),
    ):
        onward, *_ = re.findall(r'rel="next" href="([^"]+)"', first := get(path))
        assert last not in first, path
        assert last in get(urljoin(path, html.unescape(onward))), path


def test_the_farms_folder_is_private(farm):
    farm.publish("demo", "1")
    assert farm.config.dir.stat().st_mode & 0o777 == 0o700


def test_a_server_stops_cleanly_in_a_stalled_download(farm):
    farm.publish("large", "1", files={"blob": os.urandom(15 * 2**20)})
    server = farm.start("serve", "--port", 0, real=True)
    with httpx.stream("GET", f"{server.url}/{TARGET}/simple/large/large-1-py3-none-any.whl") as got:
        assert got.status_code == 200
        server.popen.terminate()
        server.finish()
