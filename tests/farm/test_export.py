"""An export changes only its own files."""

import threading

import pytest

from builder.farm.web.export import export
from tests.support.farm import TARGET, Farm


@pytest.fixture
def root(farm, tmp_path):
    farm.publish("kept", "1", "2")
    farm.publish("gone", "1")
    farm.run("export", tmp_path / "site")
    return tmp_path / "site" / TARGET / "simple"


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_the_users_files_stay(farm, root, tmp_path):
    theirs = [".htaccess", "kept/.htaccess", "gone/notes.txt", "own/index.html", "own/index.json"]
    theirs += ["kept/kept-0-py3-none-any.whl", "gone/gone-1-py3-none-any.whl"]
    for name in theirs:
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text("mine")
    farm.run("withdraw", "gone", "kept==1", "--reason", "mistake")
    farm.run("export", tmp_path / "site")
    after = contents(root)
    assert {name for name in after if after[name] == b"mine"} == set(theirs)
    wheel = "kept/kept-2-py3-none-any.whl"
    pages = {f"{folder}index.{kind}" for folder in ("", "kept/") for kind in ("html", "json")}
    assert after.keys() - theirs == {".builder-farm", wheel, f"{wheel}.metadata", *pages}


@pytest.mark.parametrize(
    "name", ["index.html", "new/index.json", "new/new-1-py3-none-any.whl", "new"]
)
def test_a_users_file_under_one_of_our_names_is_not_replaced(farm, root, tmp_path, name):
    (root / name).parent.mkdir(exist_ok=True)
    (root / name).write_text("mine")
    farm.publish("new", "1")
    assert "would replace it" in farm.run("export", tmp_path / "site", status=2)
    assert (root / name).read_text() == "mine"


def test_the_wrong_farm_or_target_empties_nothing(farm, root, tmp_path):
    before, command = contents(root), ("export", tmp_path / "site", "--target", TARGET)
    mistyped = {"BUILDER_FARM_DIR": str(tmp_path / "fram")}
    for _ in range(2):
        for arguments in (command, ["check"], ["prune"]):
            assert "no farm at" in farm.run(*arguments, status=2, **mistyped)
        farm.run("status", **mistyped)  # which makes an empty one
    with Farm(tmp_path / "other") as other:
        other.publish("stranger", "1")
        assert "another farm" in other.run(*command, status=2)
    assert "has nothing for" in farm.run(*command[:-1], "trixie-aarch64", status=2)
    assert contents(root) == before


def test_exports_at_the_same_moment_take_turns(farm, root, tmp_path):
    arguments = farm.jobstore.database, farm.store, TARGET, tmp_path / "again"
    counts = []
    threads = [threading.Thread(target=lambda: counts.append(export(*arguments))) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert counts == [3] * 4
    assert contents(tmp_path / "again" / TARGET / "simple") == contents(root)
