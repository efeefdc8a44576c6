"""Real worker processes and a real queue. The build step is the stand-in."""

import shutil
import signal
from functools import partial
from types import SimpleNamespace

import pytest
import sqlalchemy as sa

from builder.farm.db import database, heartbeats
from builder.farm.db.releases import lock_project
from builder.farm.db.schema import State, builds, files, jobs
from builder.farm.worker import maintenance
from builder.farm.worker.capacity import shortage
from builder.settings import Settings
from tests.support.farm import TARGET, Proxy
from tests.support.servers import wait_for


def test_jobs_run_by_priority_across_targets_and_only_on_workers_that_have_the_target(any_farm):
    farm = any_farm
    farm.submit("last", "1", priority=-5)
    farm.submit("second", "1", target="trixie-aarch64", priority=3)
    farm.submit("third", "1", "2")
    farm.submit("first", "1", priority=1)
    farm.submit("first", "1", priority=9)
    farm.submit("foreign", "1", target="bullseye-armv7l")
    farm.submit("dropped", "1")
    farm.run("cancel", "dropped")

    farm.worker("--drain", "--target", "trixie-aarch64").finish()

    assert farm.calls == ["first==1", "second==1", "third==1", "third==2", "last==1"]
    status = farm.status()
    assert (status["jobs"]["built"], status["jobs"]["queued"], status["files"]) == (5, 1, 5)
    assert status["workers"] == []


def test_faults_are_retried_and_a_packages_failure_is_final_until_its_inputs_change(farm):
    farm.environment["BUILDER_FARM_MAX_ATTEMPTS"] = "3"
    farm.plan("broken", "build-error")
    farm.plan("unlucky", "index-unavailable")
    for project in ("broken", "unlucky"):
        farm.submit(project, "1")
    farm.worker("--drain").finish()
    assert sorted(farm.calls) == ["broken==1", "unlucky==1", "unlucky==1", "unlucky==1"]
    assert set(farm.states().values()) == {"failed"}

    farm.plan("broken", "")
    farm.plan("inputs", "# a new recipe")
    farm.worker("--drain").finish()
    assert farm.states() == {"broken==1": "built", "unlucky==1": "failed"}


def test_a_draining_worker_takes_over_from_a_killed_one(any_farm):
    farm = any_farm
    farm.plan("slow", "hang")
    farm.submit("slow", "1")
    doomed = farm.worker("--name", "doomed")
    wait_for(lambda: farm.calls)
    doomed.kill()
    farm.plan("slow", "")

    farm.worker("--drain", "--name", "heir").finish()

    assert farm.rows(sa.select(builds.c.worker, builds.c.outcome)) == [("heir", "built")]
    assert [(w["name"], w["alive"]) for w in farm.status()["workers"]] == [("doomed", False)]


def test_sigterm_finishes_a_short_job_and_hands_back_a_long_one(farm):
    for project in ("short", "long", "waiting"):
        farm.plan(project, "hang")
        farm.submit(project, "1")
    worker = farm.worker("--slots", 2, BUILDER_FARM_GRACE="100")
    wait_for(lambda: len(farm.calls) == 2)

    worker.popen.send_signal(signal.SIGTERM)
    wait_for(lambda: farm.status()["workers"][0]["paused"])
    farm.plan("short", "")
    worker.wait_to_say("published short")
    worker.popen.send_signal(signal.SIGTERM)
    worker.finish()

    assert farm.states() == {"short==1": "built", "long==1": "queued", "waiting==1": "queued"}
    assert farm.status()["causes"] == {}


def test_cancel_stops_a_running_build(farm):
    farm.plan("slow", "hang")
    farm.submit("slow", "1")
    farm.submit("next", "1")
    worker = farm.worker("--drain")
    wait_for(lambda: farm.calls)
    farm.run("cancel", "slow==1")
    worker.finish()
    assert farm.states() == {"slow==1": "cancelled", "next==1": "built"}


def test_a_worker_with_a_full_disk_takes_nothing(farm):
    farm.submit("demo", "1")
    worker = farm.worker(BUILDER_FARM_MIN_FREE_DISK="900T")
    worker.wait_to_say("takes no jobs for now: its disk")
    assert "disk" in farm.status()["workers"][0]["paused"]
    worker.popen.terminate()
    worker.finish()
    assert (farm.calls, farm.states()) == ([], {"demo==1": "queued"})


def test_a_full_disk_under_the_store_stops_a_worker_too(farm, monkeypatch):
    folder = farm.store.location
    monkeypatch.setattr(
        shutil, "disk_usage", lambda path: SimpleNamespace(free=0 if path == folder else 10**9)
    )
    config = farm.config.replace(min_free_disk=1)
    assert "the store's disk" in shortage(config, Settings(cache_dir=farm.folder / "cache"))


def test_a_disk_that_fills_during_a_build_blames_no_package(farm):
    farm.submit("demo", "1")
    farm.finish("demo", full_disk=True)
    assert farm.states() == {"demo==1": "queued"}
    assert farm.rows(sa.select(builds.c.cause, builds.c.inputs_key)) == [("host", None)]
    farm.finish("demo")
    assert farm.states() == {"demo==1": "built"}


def test_a_worker_that_has_lost_the_store_takes_no_job_until_it_is_back(shared_farm, s3):
    farm = shared_farm
    with Proxy(methods=("GET", "PUT")) as proxy:
        proxy.upstream = s3.endpoint
        farm.plan("demo", "hang")
        farm.submit("demo", "1")
        worker = farm.worker("--drain", BUILDER_FARM_S3_ENDPOINT=proxy.url)
        wait_for(lambda: farm.calls)
        methods, proxy.methods = proxy.methods, ()
        farm.plan("demo", "")
        worker.wait_to_say("the store does not answer")
        wait_for(lambda: len(proxy.refused) > 3)
        assert farm.calls == ["demo==1"]
        proxy.methods = methods
        worker.finish()
    assert farm.states() == {"demo==1": "built"}


def test_a_machine_that_vanishes_in_a_transaction_loses_its_locks(postgres_farm, monkeypatch):
    postgres_farm.submit("demo", "1")
    shared = postgres_farm.jobstore.database
    monkeypatch.setattr(database, "_LONGEST_PAUSE", "200ms")
    with pytest.raises(database.DatabaseUnavailable), shared.write() as vanished:
        monkeypatch.undo()
        lock_project(vanished, "demo")
        with shared.write() as other:
            lock_project(other, "demo")


def test_a_lock_of_the_dead_does_not_hold_up_the_rescue_of_other_jobs(postgres_farm):
    farm = postgres_farm
    farm.submit("demo", "1", "2")
    with farm.jobstore.database.write() as connection:
        connection.execute(jobs.update().values(state=State.RUNNING, slot="dead"))
    with farm.jobstore.transaction() as vanished:
        vanished.find(jobs.c.id == 1)
        maintenance.requeue_orphans(farm.jobstore, SimpleNamespace(recover=lambda dead: None))
    assert farm.rows(sa.select(jobs.c.state).order_by(jobs.c.id)) == [("running",), ("queued",)]


def test_a_job_outlives_a_worker_that_came_back_claimed_it_late_and_died(postgres_farm):
    farm = postgres_farm
    farm.plan("slow", "hang")
    farm.submit("slow", "1")
    worker = farm.worker("--drain")
    wait_for(lambda: farm.calls)
    facts = {"id": "late", "worker": "late", "version": "0", "targets": [], "paused": ""}
    report = partial(heartbeats.report, farm.jobstore.database, facts | {"cores": 1, "memory": 1})
    report(valid_for=3600)
    with farm.jobstore.database.write() as connection:
        connection.execute(jobs.update().values(slot="late"))
    wait_for(lambda: not farm.jobstore.queue.busy_executors())

    farm.plan("slow", "")
    report(valid_for=0)

    worker.finish()
    assert farm.states() == {"slow==1": "built"}


def test_another_worker_verifies_each_wheel(postgres_farm):
    farm = postgres_farm
    farm.environment["BUILDER_FARM_VERIFY_SHARE"] = "1"
    for name in "ab":
        farm.worker("--name", name)
    wait_for(lambda: len(farm.status()["workers"]) == 2)
    farm.plan("stamped", "differ")
    farm.submit("stamped", "1")
    farm.submit("steady", "1", "2", "3")

    done = {"pending": 0, "reproduced": 3, "differs": 1}
    wait_for(lambda: farm.status()["verifications"] == done)

    original = builds.alias()
    pairs = sa.select(builds.c.worker, original.c.worker).where(
        builds.c.original_id == original.c.id
    )
    assert {frozenset(pair) for pair in farm.rows(pairs)} == {frozenset("ab")}


def test_a_build_outlasts_a_crash_of_the_database(postgres_farm, postgres):
    farm = postgres_farm
    farm.plan("slow", "hang")
    farm.submit("slow", "1", "2")
    worker = farm.worker("--drain")
    wait_for(lambda: farm.calls)
    postgres.stop()
    try:
        farm.plan("slow", "")
        worker.wait_to_say("Waiting for it")
        message = farm.run("status", status=3)
    finally:
        postgres.start()
    worker.finish()

    assert farm.calls == ["slow==1", "slow==2"]
    assert farm.rows(sa.select(files.c.target)) == [(TARGET,)] * 2
    assert "Cannot use the database" in message
    assert postgres.PASSWORD not in message + worker.output


def test_a_job_that_kills_every_worker_fails_and_the_rest_go_on(farm):
    farm.plan("poison", "die")
    farm.submit("poison", "1")
    farm.submit("sound", "1")
    farm.worker("--drain", BUILDER_FARM_WORKER_TIMEOUT="1").finish()
    assert farm.states() == {"poison==1": "failed", "sound==1": "built"}
    assert "was lost" in farm.run("jobs", "poison")
