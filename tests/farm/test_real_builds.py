"""The whole farm, with real builds in the real sandbox."""

import json
import zipfile
from io import BytesIO

import httpx
import sqlalchemy as sa

from builder.farm.db.schema import builds
from tests.support.farm import TARGET, install, listed
from tests.support.projects import tiny_sdist
from tests.support.servers import wait_for

SNOOP = """
files["seen.txt"] = repr(os.environ)
for path in glob.glob("/proc/*/environ") + glob.glob("/proc/*/cmdline") + {paths!r}:
    try:
        files["seen.txt"] += open(path, errors="replace").read()
    except OSError:
        pass
"""


def test_a_new_release_is_built_on_schedule_verified_and_installed(
    any_farm, index, warm_cache, tmp_path
):
    farm = any_farm
    settings_file = tmp_path / "config" / "farm.toml"
    settings_file.parent.mkdir()
    settings_file.write_text('schedule = "* * * * * *"  # file-secret\n')
    farm.environment |= {"BUILDER_CACHE_DIR": str(warm_cache), "BUILDER_FARM_VERIFY_SHARE": "1"}
    farm.run("watch", "fresh")
    up = farm.start("up", "--port", 0, real=True, AWS_SESSION_NOTE="environment-secret")
    assert listed(up.url, "fresh") == []

    snoop = SNOOP.format(paths=[str(settings_file)])
    index.add(tiny_sdist(tmp_path, "fresh", "1.0", build=snoop))
    wait_for(lambda: listed(up.url, "fresh"))

    done = install("pip", f"{up.url}/{TARGET}/simple/", tmp_path / "site", "fresh")
    assert done.returncode == 0, done.stderr
    seen = (tmp_path / "site" / "seen.txt").read_text()
    assert "PATH" in seen
    assert "-secret" not in seen
    assert "BUILDER_FARM" not in seen
    assert "Successfully built fresh" in httpx.get(f"{up.url}/build/1/log.txt").text
    # Whether this one reproduces depends on what it saw.
    up.wait_to_say("reproduced")
    up.popen.terminate()
    up.finish()


def test_workers_share_build_requirements_and_tell_what_reproduces(
    farm, index, warm_cache, tmp_path
):
    def work(name):
        """As on another machine, which has the target but no results."""
        cache = tmp_path / f"cache-{name}"
        (cache / "notes").mkdir(parents=True)
        for link in (*warm_cache.iterdir(), *(warm_cache / "notes").iterdir()):
            if link.is_symlink():
                (cache / link.relative_to(warm_cache)).symlink_to(link.resolve())
        farm.worker("--drain", "--name", name, "--cache-dir", cache, real=True).finish()

    stamp = 'files["stamp.txt"] = os.urandom(8).hex()'
    copy = "import tool; files['tool.txt'] = open(tool.__file__[:-7] + 'stamp.txt').read()"
    index.add(tiny_sdist(tmp_path, "tool", "1", build=stamp))
    index.add(tiny_sdist(tmp_path, "user", "1", build=copy, build_requires=["tool"]))
    index.add(tiny_sdist(tmp_path, "user", "2", build=copy, build_requires=["tool"]))
    index.add(tiny_sdist(tmp_path, "steady", "1"))
    index.add(tiny_sdist(tmp_path, "broken", "1", build="raise SystemExit(1)"))

    farm.run("add", "user==1", "tool", "steady", "broken")
    work("first")
    farm.run("add", "user==2", "broken")
    farm.run("verify", "tool", "steady")
    work("second")

    url = farm.serve()
    wheels = [
        httpx.get(f"{url}/{TARGET}/simple/user/{file['url']}") for file in listed(url, "user")
    ]
    stamps = [zipfile.ZipFile(BytesIO(wheel.content)).read("tool.txt") for wheel in wheels]
    assert stamps == [stamps[0]] * 2
    status = farm.status()
    assert status["verifications"] == {"pending": 0, "reproduced": 1, "differs": 1}
    assert status["causes"] == {"build-error": 1}
    ((differences,),) = farm.rows(
        sa.select(builds.c.differences).where(builds.c.outcome == "differs")
    )
    assert "stamp.txt" in json.dumps(differences)
