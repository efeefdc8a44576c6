"""What a run does to the wheel folder: nothing broken goes in, and nothing of the user's goes."""

import json

from tests.support.keys import make_keys
from tests.wheelhouse.test_tree import causes, wheels

OUR_NAMES = (
    *("pylock.toml", "pins.txt", "pins.txt.old", "pylock.toml.old", "pylock.intoto.jsonl"),
    *("debs/Packages", "debs/mine_1_all.deb", "test-other.log", "other-1-py3-none-any.whl"),
    *("lib-1-bookworm-armv7l.log", "lib-1-bookworm-armv7l.failed.record.json"),
)


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_a_broken_application_gets_no_lock_and_its_wheel_is_not_there(cli, shelf):
    shelf.wheel("lib", "1")
    shelf.sdist("app", "1", requires=["lib"], build="files['app.py'] = 'from lib import gone'")
    shelf.wheel("theirs", "1", "import absent")
    ran = cli.run("app", "theirs", "--deps")
    assert (ran.status, causes(ran)) == (1, {"app": "bad-wheel", "theirs": "bad-wheel"})
    assert len(ran.records) == 2 and "on the board" not in ran.stderr
    assert (wheels(ran.folder), list(ran.folder.glob("p[iy]*"))) == (["lib-1"], [])
    record = json.loads((ran.folder / "app-1-bookworm-armv7l.record.json").read_text())
    assert (record["status"], record["source"]["filename"]) == ("failed", "app-1.tar.gz")

    accepted = cli.run("app", "--deps", "--accept", "import")
    assert (accepted.status, wheels(ran.folder)) == (0, ["app-1", "lib-1"])
    assert [each["accepted"] for each in accepted.record["warnings"]] == [True]
    assert not list(ran.folder.glob("theirs*"))
    assert cli.run("-r", "wheelhouse/pylock.toml", "--deps", "-w", "copy").status == 0


def test_only_an_extra_that_the_user_misspelt_fails(cli, shelf):
    shelf.wheel("lib", "1", requires=["leaf; extra == 'speed'"])
    shelf.wheel("app", "1", requires=["lib[retired]"])
    ran = cli("run", "lib[sped]", "--deps")
    assert (ran.status, "Did you mean speed?" in ran.stderr) == (1, True)
    assert not (ran.folder / "pylock.toml").exists()
    ran = cli("run", "app", "--deps")
    assert (ran.status, "does not provide the extra 'retired'" in ran.stderr) == (0, True)


def test_a_failed_run_leaves_a_signed_wheelhouse_whole(cli, shelf, tmp_path):
    make_keys(tmp_path)
    shelf.wheel("lib", "1")
    shelf.sdist("app", "1", requires=["lib"])
    before = contents(cli("run", "app", "--deps", "--sign-key", "key.pem").folder)
    shelf.wheel("lib", "2")
    shelf.sdist("app", "2", requires=["lib>=2"])
    for flags in (["absent"], ["--test-command", "false"]):
        ran = cli("run", "app==2", "--deps", *flags)
        assert (ran.status, "on the board" in ran.stdout) == (1, False)
        now = contents(ran.folder)
        assert {name: data for name, data in now.items() if ".failed." not in name} == before
    assert cli("verify", "wheelhouse", "--key", "key.pub", "--no-rebuild").status == 0

    # A run that changes nothing keeps the signatures, and one that does takes them away.
    assert contents(cli("run", "app", "--deps").folder) == before
    assert sorted(contents(cli("run", "app==2", "--deps").folder)) == [
        *("app-2-bookworm-armv7l.log", "app-2-bookworm-armv7l.record.json"),
        *("app-2-py3-none-any.whl", "lib-2-py3-none-any.whl", "pins.txt", "pylock.toml"),
    ]


def test_a_failed_test_gets_no_commands_and_verify_says_so(cli, shelf):
    shelf.wheel("lib", "1")
    ran = cli("run", "lib", "--deps", "--test-command", "exit 4")
    assert (ran.status, "on the board" in ran.stdout) == (1, False)
    checked = cli("verify", "wheelhouse", "--no-rebuild")
    assert (checked.status, "`exit 4` ended with status 4" in checked.stderr) == (1, True)


def test_the_users_files_stay_under_our_names_too(cli, shelf):
    shelf.wheel("lib", "1")
    shelf.wheel("lib", "2")
    folder = cli.folder / "wheelhouse"
    (folder / "debs").mkdir(parents=True)
    for name in OUR_NAMES:
        (folder / name).write_text("Package: mine\nFilename: ./mine_1_all.deb\n")
    theirs = contents(folder)
    assert cli("run", "lib", "absent", "--deps").status == 1
    ran = cli("run", "lib==1", "--deps", "--with-debs")
    assert "--with-source ./wheelhouse/debs.wheelhouse/Packages" in ran.stdout, ran.stderr
    assert "-r wheelhouse/pins.wheelhouse.txt" in ran.stdout
    assert wheels(folder) == ["lib-1", "other-1"]

    for name in ("lib-1-py3-none-any.whl", "lib-2-py3-none-any.whl"):
        (folder / name).write_bytes(theirs.setdefault(name, b"patched by hand"))
    ran = cli("run", "lib==2", "--deps")
    assert (ran.status, "lib-2-py3-none-any.whl is in the way" in ran.stderr) == (2, True)
    shelf.wheel("new", "1")
    assert cli("run", "new", "--deps").status == 0
    assert theirs.items() <= contents(folder).items()
    assert cli("export", "wheelhouse", "-o", "wheelhouse/pins.txt").status == 2


def test_a_plain_run_replaces_no_file_of_the_users(cli, shelf):
    shelf.sdist("one", "1")
    (folder := cli.folder / "wheelhouse").mkdir()
    for name in ("one-1-py3-none-any.whl", "one-1-bookworm-armv7l.log"):
        (folder / name).write_text("mine")
        ran = cli("run", "one")
        assert (ran.status, contents(folder)) == (2, {name: b"mine"})
        (folder / name).unlink()


def test_a_second_run_waits_for_the_first(cli, shelf):
    shelf.wheel("first", "1")
    shelf.wheel("second", "1")
    with cli.start("run", "first", "--deps", "--test-command", "sleep 600") as first:
        try:
            assert any("running the test command" in line for line in first.stderr)
            second = cli.start("run", "second", "--deps")
            assert "Waiting for another run" in second.stderr.readline()
        finally:
            first.terminate()
    second.communicate(timeout=600)
    assert (second.returncode, wheels(cli.folder / "wheelhouse")) == (0, ["second-1"])
