"""Adding and controlling jobs, with the builds done in this process."""

import re
import threading

import msgspec
import pytest
import sqlalchemy as sa

from builder.errors import Cause
from builder.farm.db.schema import builds, files, jobs
from builder.farm.intake import options
from builder.records.model import BuildWarning, Failure, Verdict
from builder.settings import Settings
from tests.support.dists import make_sdist, make_wheel
from tests.support.index import Reply


@pytest.fixture(params=["farm", "postgres_farm"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def releases(index, tmp_path):
    for version in ("1.0", "2.0", "3.0rc1"):
        index.add(make_sdist(tmp_path, "demo_app", version))
    index.add(make_wheel(tmp_path, "demo_app", "2.0"))


def take(processor, entry):
    return processor.take(entry, threading.Event(), threading.Event())


def filenames(farm):
    return sorted(name for (name,) in farm.rows(sa.select(files.c.filename)))


def test_a_job_is_unique_by_release_and_target(either, releases):
    either.run("add", "Demo.App==1.0.0", "demo-app<2", "demo_app")
    assert "already" in either.run("add", "demo-app==1")
    either.run("add", "demo-app==1", "--target", "trixie-aarch64")
    assert either.states() == {"demo-app==1.0": "queued", "demo-app==2.0": "queued"}
    assert either.status()["jobs"]["queued"] == 3


def test_requests_at_the_same_moment_make_one_job(either):
    either.submit("first", "1")
    threads = [threading.Thread(target=either.submit, args=("demo", "1", "2")) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(either.queue_entries("demo")) == 2


def test_a_release_with_a_fitting_wheel_is_built_only_when_asked_for(farm, releases):
    assert "publishes a wheel" in farm.run("add", "demo-app", "--if-needed")
    farm.run("add", "demo-app")
    assert farm.states() == {"demo-app==2.0": "queued"}


def test_a_requirements_file_is_read_as_pip_would(farm, index, releases, tmp_path):
    (tmp_path / "limits.txt").write_text("demo-app<2\n")
    wanted = tmp_path / "wanted.txt"
    lines = [f"-i {index.url}", "-c limits.txt", "demo-app", 'pywin32; os_name == "nt"']
    wanted.write_text("\r\n".join(lines), encoding="utf-16")
    farm.run("add", "-r", wanted, "--priority", 7, BUILDER_INDEX_URL=f"{index.origin}/other")
    assert farm.states() == {"demo-app==1.0": "queued"}
    assert farm.rows(sa.select(jobs.c.priority, jobs.c.options)) == [(7, {"index_url": index.url})]

    wanted.write_text(f"demo-app==1.0 --hash=sha256:{'0' * 64}\n")
    assert "none of the hashes" in farm.run("add", "-r", wanted, status=1)


def test_flags_travel_with_the_job_but_passwords_do_not(farm, index, releases):
    private = index.url.replace("//", "//user:hunter2@")
    said = farm.run("add", "demo-app", "-i", private, "-C", "a=b", "--timeout", 60, "--pre")
    assert "does not store passwords" in said
    ((stored,),) = farm.rows(sa.select(jobs.c.options))
    assert "hunter2" not in str(stored) + said
    applied = options.apply(Settings(timeout=5, strict=True), stored)
    assert (applied.index_url, applied.config_settings) == (index.url, ("a=b",))
    assert (applied.timeout, applied.strict) == (60, True)
    assert options.apply(Settings(index_url=private), stored).index_url == private


def test_what_cannot_be_found_is_reported_and_the_rest_is_queued(farm, releases):
    said = farm.run("add", "missing", "demo-app==9", "demo-app==1.0", status=1)
    assert said.count("error (not-found)") == 2
    assert farm.states() == {"demo-app==1.0": "queued"}


def test_only_a_pin_can_be_queued_while_the_index_is_down(farm, index):
    index.always("*", Reply(503))
    said = farm.run("add", "pinned==1.0", "loose", "--retries", 0, status=3)
    assert "index-unavailable" in said
    assert farm.states() == {"pinned==1.0": "queued"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["add"], "Nothing to add"),
        (["add", "demo=1.0"], "Did you mean demo==1.0"),
        (["add", "demo @ https://files.example/demo-1.tar.gz"], "releases from an index"),
        (["add", "demo", "--target", "bookworm-armv7"], "Did you mean bookworm-armv7l"),
        (["watch", "demo==1"], "whole project"),
        (["watch", "demo", "--schedule", "hourly"], "not a cron schedule"),
        (["watch", "demo", "--since", "last week"], "not a date"),
        (["watch", "demo", "-i", "index.example"], "neither a URL"),
        (["add", "--deps", "--if-needed", "demo"], "no effect"),
        (["watch", "--latest", "3"], "no effect"),
        (["unwatch", "demo", "--target", "trixie-aarch64"], "no effect"),
        (["add", "demo", "--env", "FEED=https://me:hunter2@feed.example"], "BUILDER_ENV"),
        (["retry"], "--all"),
        (["retry", "--failure-group", "first"], "not the ID of a group"),
        (["retry", "--cause", "slow"], "timeout"),
        (["skip", "demo", "--reason", " "], "reason is empty"),
        (["worker", "--engine", "none"], "credentials"),
        (["worker", "--slots", "0"], "--slots"),
    ],
)
def test_wrong_usage_is_explained(farm, arguments, message):
    assert message in farm.run(*arguments, status=2)


def test_skip_cancel_and_retry(either, releases):
    either.run("skip", "demo-app==1.0", "--reason", "needs CUDA")
    assert "needs CUDA" in either.run("add", "demo-app==1.0", "demo-app==2.0")
    either.run("cancel", "--all")
    assert either.states() == {"demo-app==1.0": "skipped", "demo-app==2.0": "cancelled"}
    either.run("retry", "demo-app>1")
    assert either.states() == {"demo-app==1.0": "skipped", "demo-app==2.0": "queued"}
    assert "Nothing changed" in either.run("withdraw", "demo-app", "--reason", "x", status=1)


def test_skipping_a_project_covers_later_releases_until_it_is_retried(farm, releases):
    farm.run("skip", "demo-app", "--reason", "malware")
    assert "malware" in farm.run("add", "demo-app")
    farm.run("retry", "demo-app")
    farm.run("add", "demo-app==1.0")
    assert set(farm.states().values()) == {"queued"}


def test_adding_a_failed_release_again_builds_nothing_but_retry_does(farm):
    farm.publish("demo", "1", cause=Cause.BUILD_ERROR)
    farm.publish("demo", "1")
    assert farm.states() == {"demo==1": "failed"}
    farm.run("retry", "--all")
    farm.finish("demo")
    assert farm.states() == {"demo==1": "built"}


@pytest.mark.parametrize(("cause", "state"), [(Cause.TIMEOUT, "built"), (Cause.NETWORK, "failed")])
def test_a_higher_limit_is_a_new_input_only_for_a_build_that_met_it(farm, cause, state):
    farm.publish("demo", "1", cause=cause, timeout=60)
    farm.publish("demo", "1", timeout=600)
    assert farm.states() == {"demo==1": state}


def test_a_published_name_never_changes_its_bytes(either):
    either.publish("demo", "1")
    (first,) = either.rows(files.select())
    either.run("withdraw", "demo==1", "--reason", "wrong flags")
    either.run("retry", "demo", "--built")
    either.finish("demo", content="# mended")
    assert filenames(either) == ["demo-1-1-py3-none-any.whl", "demo-1-py3-none-any.whl"]
    (old,) = either.rows(files.select().where(files.c.filename == first.filename))
    assert (old.sha256, old.withdrawn) == (first.sha256, "wrong flags")

    either.run("retry", "demo", "--built")
    either.finish("demo", content="# mended")
    assert len(filenames(either)) == 2


def test_withdrawn_bytes_stay_withdrawn_until_they_are_restored(either):
    either.publish("demo", "1")
    assert "No wheel there is withdrawn" in either.run("restore", "demo", status=1)
    either.run("withdraw", "demo==1", "--reason", "It crashes.")
    either.rebuild("demo")
    assert either.status()["files"] == 0
    assert "It crashes." in either.run("jobs", "--state", "withdrawn")

    assert "demo-1-py3-none-any.whl" in either.run("restore", "demo==1")
    assert (either.status()["files"], either.states()) == (1, {"demo==1": "built"})


def test_withdrawn_bytes_do_not_come_back_under_a_new_name(farm):
    farm.publish("demo", "1", content="# bad")
    farm.run("withdraw", "demo", "--reason", "It crashes.")
    farm.rebuild("demo", content="# good")
    farm.rebuild("demo", content="# bad")
    on_index = sa.select(files.c.filename).where(files.c.withdrawn.is_(None))
    assert farm.rows(on_index) == [("demo-1-1-py3-none-any.whl",)]
    assert "bytes that were withdrawn: It crashes." in farm.run("jobs", "--state", "built")


def test_a_queue_entry_that_is_taken_twice_is_published_once(either):
    either.submit("demo", "1")
    (entry,) = either.queue_entries("demo")
    slow, heir = (
        either.processor("slow", content="# one"),
        either.processor("heir", content="# two"),
    )
    build = slow.runner.pipeline.build

    def overtaken(*arguments, **keywords):
        take(heir, entry)
        return build(*arguments, **keywords)

    vars(slow.runner.pipeline)["build"] = overtaken
    take(slow, entry)
    assert take(slow, entry) is None
    assert either.rows(sa.select(builds.c.worker)) == [("heir",)]
    assert filenames(either) == ["demo-1-py3-none-any.whl"]


def test_nothing_is_listed_when_the_store_fails_and_the_job_is_tried_again(farm):
    farm.submit("demo", "1")
    (farm.config.dir / "store").mkdir()
    (farm.config.dir / "store" / "wheels").write_text("in the way")
    farm.finish("demo")
    assert (farm.states(), filenames(farm)) == ({"demo==1": "queued"}, [])
    (farm.config.dir / "store" / "wheels").unlink()
    farm.finish("demo")
    assert farm.states() == {"demo==1": "built"}
    assert farm.status()["causes"] == {"host": 1}


def test_a_wheel_whose_metadata_is_a_bomb_is_refused(farm):
    farm.publish("demo", "1", files={"demo-1.dist-info/METADATA": b" " * 17 * 2**20})
    assert "over 16 MB" in farm.run("jobs", "--state", "failed")


def test_failures_that_differ_only_in_their_own_release_are_one_group(farm):
    for project, message in (
        ("my-a", "My_A 1.0 has no sdist."),
        ("b", "b==1.0 has no sdist."),
        ("c", "d 1.0 has no sdist."),
    ):
        failure = Failure(cause=Cause.NO_SDIST, message=message)
        farm.publish(project, "1.0", cause=Cause.NO_SDIST, failure=failure)
    size, group = re.search(
        r"(\d)  no-sdist: for example.*\n.* --failure-group (\w+)", farm.run("status")
    ).groups()
    assert (size, len(farm.run("jobs", "--failure-group", group).splitlines())) == ("2", 2)
    farm.run("retry", "--failure-group", group)
    assert farm.states() == {"my-a==1.0": "queued", "b==1.0": "queued", "c==1.0": "failed"}
    assert "Nothing changed" in farm.run("retry", "--failure-group", group, status=1)


def test_a_verdict_stays_with_the_bytes_and_a_difference_stands(farm):
    def verify(plan):
        farm.plan("demo", plan)
        farm.run("verify", "demo")
        farm.finish("demo")
        return [
            verdict
            for (verdict,) in farm.rows(sa.select(files.c.verdict).order_by(files.c.build_id))
        ]

    farm.publish("demo", "1")
    verdicts = [verify(plan) for plan in ("timeout", "", "timeout", "differ", "")]
    assert verdicts == [["failed"], ["reproduced"], ["reproduced"], ["differs"], ["differs"]]
    farm.rebuild("demo", content="# other")
    assert verify("") == ["differs", "reproduced"]
    farm.rebuild("demo")
    assert verify("") == ["differs", "reproduced", "differs"]
    farm.run("withdraw", "demo", "--reason", "unsteady")
    assert farm.status()["verifications"] == {"pending": 0, "reproduced": 0, "differs": 0}


def test_a_build_gets_the_values_that_were_given_and_no_page_shows_them(farm, releases):
    values = ("REPO=ssh://git@git.example/x", "FEED_TOKEN=hunter2")
    farm.run("add", "demo-app", "--env", values[0], "--env", values[1])
    ((stored,),) = farm.rows(sa.select(jobs.c.options))
    assert options.apply(Settings(env=("REPO=ssh://git.example/x",)), stored).env == values
    assert "hunter2" not in farm.run("jobs", "--json") + farm.run("status", "--json")


def test_a_broken_wheel_is_refused_and_an_unchecked_one_is_tried_again(farm):
    broken = BuildWarning("load", "_demo does not load.", Verdict.BROKEN)
    farm.publish("broken", "1", warnings=(broken,))
    farm.publish("accepted", "1", warnings=(msgspec.structs.replace(broken, accepted=True),))
    unchecked = BuildWarning("unchecked", "503.", Verdict.UNCHECKED, cause=Cause.INDEX_UNAVAILABLE)
    farm.publish("later", "1", warnings=(unchecked,))
    assert farm.states() == {"accepted==1": "built", "broken==1": "failed", "later==1": "queued"}
    assert farm.status()["failures"] == {"bad-wheel": 1}
    farm.finish("later")
    assert filenames(farm) == ["accepted-1-py3-none-any.whl", "later-1-py3-none-any.whl"]
    assert farm.status()["warned"] == 1
    job, warning = farm.run("jobs", "--warned").splitlines()
    assert ("accepted 1" in job, warning.strip()) == (True, "warning (load): _demo does not load.")


def test_a_build_that_finds_a_warning_fatal_withdraws_the_earlier_wheel(farm):
    warning = BuildWarning("dropped-extension", "_demo was left out.")
    farm.publish("demo", "1", warnings=(warning,))
    farm.rebuild("demo", warnings=(msgspec.structs.replace(warning, verdict=Verdict.BROKEN),))
    assert (farm.status()["files"], farm.states()) == (0, {"demo==1": "failed"})
