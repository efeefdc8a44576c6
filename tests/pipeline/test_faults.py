"""Faults that other tests meet in one stage, followed here through a whole build."""

import builder
from tests.support.dists import make_wheel
from tests.support.index import CUT, LoopbackIndex, Reply
from tests.support.piwheels import use_as_defaults


def test_cut_downloads_blame_no_package_and_are_not_kept(cli, publish, index, tmp_path):
    index.add(make_wheel(tmp_path, "tool", "1.0", {"tool.py": f"WHOLE = {index.origin!r}"}))
    build = f"import tool; files['got'] = tool.WHOLE  # {index.origin}"
    publish("patient", build_requires=["tool"], build=build)
    for name in ("patient", "tool"):
        index.script(f"/files/{name}-*", CUT)
        ran = cli.run("patient==1.0", "--retries", "0")
        assert (ran.status, ran.cause, ran.record["repairs"]) == (3, "index-unavailable", [])
        assert f"{name}-1.0" in ran.record["failure"]["message"]

    assert cli.run("patient==1.0").member("got") == index.origin


def test_the_record_says_that_piwheels_was_down(warm_cache, index, publish, tmp_path, monkeypatch):
    publish("unaided")
    with LoopbackIndex() as piwheels:
        piwheels.always("*", Reply(503))
        use_as_defaults(monkeypatch, index, piwheels)
        chosen = builder.Settings(cache_dir=warm_cache, wheel_dir=tmp_path / "out", retries=0)
        record = builder.build("unaided==1.0", chosen).record
    assert (record.status, [warning.kind for warning in record.warnings]) == ("built", ["index"])


def test_a_file_that_the_sdist_lacks_is_named_and_a_recipe_adds_it(cli, publish):
    publish("partial", build="files['text'] = open('README.md').read()")
    ran = cli.run("partial==1.0")
    assert (ran.status, ran.cause) == (1, "build-error")
    assert "README.md, which is not in the sdist" in ran.record["failure"]["message"]

    cli.write_config("recipes/add.patch", "--- /dev/null\n+++ b/README.md\n@@ -0,0 +1 @@\n+read\n")
    cli.write_config("recipes/partial.toml", 'patches = ["add.patch"]')
    assert cli.run("partial==1.0").member("text") == "read\n"


def test_a_compiler_that_says_it_ran_out_of_memory_gets_one_job(cli, publish):
    publish("greedy", build="sys.exit('virtual memory exhausted: Cannot allocate memory')")
    ran = cli.run("greedy==1.0")
    assert ran.cause == "out-of-memory"
    assert [repair["remedy"] for repair in ran.record["repairs"]] == ["one job"]


def test_a_flood_of_output_is_stopped_and_the_log_ends_properly(cli, publish):
    publish("flood", build="run('yes')")
    ran = cli.run("flood==1.0", "--max-output", "100k")
    assert ran.cause == "limit"
    assert ran.log_file.stat().st_size < 120_000
    assert ran.log[-1].startswith("Removed build tracker")


def test_a_wheel_named_after_a_64_bit_kernel_is_refused(cli, publish):
    publish("misled", build="tag = 'cp311-cp311-linux_armv8l'")
    assert cli.run("misled==1.0").cause == "bad-wheel"
