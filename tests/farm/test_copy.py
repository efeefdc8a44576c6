"""`builder farm copy`."""

from unittest import mock

import httpx
import pytest

from builder.errors import Cause
from builder.farm.db import heartbeats
from builder.farm.store import copying
from builder.records.model import BuildWarning
from tests.support.farm import TARGET, Farm, install


@pytest.fixture
def old(tmp_path):
    with Farm(tmp_path / "old", verify_share=0) as old:
        old.publish("done", "1", "2", warnings=(BuildWarning("cpu", "Neon, with ünicode."),))
        old.run("verify", "done==1")
        old.finish("done")
        old.publish("failed", "1", cause=Cause.BUILD_ERROR)
        old.submit("waiting", "1")
        old.submit("urgent", "1", priority=5)
        yield old


def test_a_farm_moves_to_postgresql_and_a_bucket_after_interruptions(old, shared_farm, tmp_path):
    new, before = shared_farm, old.status()
    for step in ("_copy_catalogue", "_fill_queue"):
        with mock.patch.object(copying, step, side_effect=KeyboardInterrupt):
            new.run("copy", old.config.dir, status=130)
        assert new.states() == {}
    said = new.run("copy", old.config.dir)
    assert new.run("copy", old.config.dir) == said
    assert new.status() == before == old.status()
    new.run("check", "--thorough")

    new.submit("later", "1")
    new.worker("--drain").finish()
    assert new.calls == ["urgent==1", "waiting==1", "later==1"]
    url = new.serve()
    assert install("pip", f"{url}/{TARGET}/simple/", tmp_path / "site", "done").returncode == 0
    assert "made the same bytes" in httpx.get(f"{url}/build/1/").text
    assert "has been used since" in new.run("copy", old.config.dir, status=1)

    settings = {name: getattr(new.config, name) for name in new.config.__struct_fields__}
    lines = (f'{k} = "{v}"' for k, v in settings.items() if v and k.startswith(("s3", "da", "st")))
    (tmp_path / "farm.toml").write_text("\n".join(lines))
    with Farm(tmp_path / "back") as back:
        back.run("copy", tmp_path / "farm.toml")
        assert back.status() == new.status()


def test_the_store_alone_moves_and_damage_stops_the_copy(old, tmp_path):
    moved = {"BUILDER_FARM_STORE": str(tmp_path / "disk")}
    assert "is already" in old.run("copy", status=2)
    (log := next((old.config.dir / "store").glob("logs/*/*"))).write_text("rot")
    assert log.name in old.run("copy", status=1, **moved)
    assert "not this farm's store" in old.run("check", status=2, **moved)
    assert log.name in old.run("copy", "--skip-damaged", **moved)
    assert old.run("check", "--thorough", status=1, **moved).count("is missing") == 1


def test_a_running_farm_or_another_farms_place_is_refused(old, farm, tmp_path):
    assert "no farm in" in farm.run("copy", tmp_path / "mistyped", status=2)
    farm.publish("theirs", "1")
    assert "farm.sqlite holds another farm" in farm.run("copy", old.config.dir, status=2)
    empty = {"BUILDER_FARM_DATABASE": f"sqlite:///{tmp_path}/empty.sqlite"}
    assert "store holds another farm" in farm.run("copy", old.config.dir, status=2, **empty)
    assert farm.states() == {"theirs==1": "built"}
    facts = {"id": "a/0", "worker": "a", "version": "1", "targets": [], "cores": 1, "memory": 1}
    heartbeats.report(old.jobstore.database, facts | {"paused": ""}, valid_for=1000)
    assert "Workers are running" in farm.run("copy", old.config.dir, status=2)
