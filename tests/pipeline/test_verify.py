import json
import os
import tarfile

import pytest

from tests.support.dists import make_wheel
from tests.support.index import Reply
from tests.support.projects import extension_sdist


@pytest.fixture
def built(cli, publish, index, tmp_path):
    """A wheel that shows which version of a requirement it was built with."""
    index.add(make_wheel(tmp_path, "tool", "1.0", {"tool.py": f"V = 'one'  # {tmp_path}"}))
    publish("app", build_requires=["tool"], build="import tool; files['v'] = tool.V")
    return cli.run("app==1.0")


def test_verify_uses_the_pinned_inputs_and_builds_anew(cli, built, index, tmp_path):
    index.add(make_wheel(tmp_path, "tool", "2.0", {"tool.py": "V = 'two'"}))
    index.requests.clear()
    ran = cli("verify", built.record_file, "-v")
    assert ran.status == 0
    assert built.record["wheel"]["sha256"] in ran.stdout
    assert "Building wheel for app" in ran.stderr
    assert index.paths == []


def test_a_mismatch_names_the_file_and_shows_how(cli, publish):
    publish("dicey", build="files['dice.txt'] = 'roll\\n' + os.urandom(8).hex() + '\\n'")
    built = cli.run("dicey==1.0")
    ran = cli("verify", built.record_file)
    assert ran.status == 1
    assert "dice.txt: changed" in ran.stdout
    assert f"-{built.member('dice.txt').split()[1]}" in ran.stdout
    assert "dicey.py" not in ran.stdout


def test_other_bytes_beside_the_record_fail_though_the_build_is_reproduced(cli, built):
    with built.wheel.open("ab") as wheel:
        wheel.write(b"\0")
    ran = cli("verify", built.record_file)
    assert ran.status == 1
    assert f"{built.wheel} has other bytes" in ran.stdout


def test_an_input_that_is_gone_is_named(cli, built, index, warm_cache):
    (pin,) = built.record["build_requirements"]
    (warm_cache / "files" / pin["sha256"][:2] / pin["sha256"]).unlink()
    index.remove(pin["filename"])
    ran = cli("verify", built.record_file)
    assert ran.status == 3
    assert pin["filename"] in ran.stderr


def test_an_export_verifies_offline_with_an_empty_cache(cli, publish, index, tmp_path):
    publish("base")
    publish("whole", make=extension_sdist, build_requires=["base"])
    built = cli.run("whole==1.0")
    assert cli("export", built.record_file, "-o", "all.tar").status == 0
    index.always("*", Reply(500))

    no_network = ["unshare", "--user", "--map-current-user", "--net"]
    ran = cli("verify", "all.tar", "-v", "--cache-dir", tmp_path / "empty", prefix=no_network)

    assert ran.status == 0, ran.stderr
    assert "Building wheel for base" in ran.stderr

    with tarfile.open(tmp_path / "all.tar") as tar:
        os.truncate(tmp_path / "all.tar", tar.getmembers()[2].offset_data + 1)
    cut = cli("verify", "all.tar")
    assert cut.status == 2
    assert "cut short" in cut.stderr


def test_a_build_requirement_that_comes_out_otherwise_is_not_reproduced(cli, publish):
    publish("dicey", build="files['dice.txt'] = os.urandom(8).hex()")
    publish("steady", build_requires=["dicey"])
    ran = cli("verify", cli.run("steady==1.0").record_file)
    assert (ran.status, "dicey-1.0" in ran.stdout + ran.stderr) == (1, True)


def edited(record, **changes):
    return json.dumps(record | changes)


def test_unsound_records_get_clear_errors(cli, built, tmp_path):
    record = built.record
    cases = {
        "cut short": built.record_file.read_text()[:500],
        "Upgrade builder": edited(record, schema=99),
        "not a build record": "[1, 2]",
        "was edited": edited(record, environment={}),
        "$.wheel": edited(record, wheel={"filename": "../x"}),
        "failed build": cli.run("absent==1.0").record_file.read_text(),
    }
    for words, text in cases.items():
        (tmp_path / "record.json").write_text(text)
        ran = cli("verify", "record.json")
        assert ran.status == 2
        assert words in ran.stderr


def test_a_record_cannot_open_the_network_by_itself(cli, publish):
    publish("online")
    built = cli.run("online==1.0", "--allow-network")
    assert "--allow-network" in cli("verify", built.record_file).stderr
    assert cli("verify", built.record_file, "--allow-network").status == 0
