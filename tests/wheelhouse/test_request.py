from pathlib import Path

import pytest

from builder.errors import UsageError
from builder.index.checks import allows_prereleases
from builder.settings import Settings
from builder.tree.request import label_of, read_requests
from builder.tree.schedule import Capacity
from builder.wheels.contents import Importable, importable
from tests.support.locked import PROJECTS

HASH = "sha256:" + "a" * 64


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def requests_for(text, *specs, **settings):
    Path("r.txt").write_text(text)
    return read_requests(specs, [Path("r.txt")], Settings(**settings))


def labels(entries):
    return [label_of(entry) for entry in entries]


def test_each_target_gets_its_folder_and_its_markers():
    targets = ("bookworm-armv7l", "trixie-aarch64", "bookworm-armv7l")
    old, new = requests_for(
        "a; python_version < '3.12'", "b; 'arch' in platform_machine", target=targets
    )
    assert (labels(old.entries), labels(old.skipped)) == (["a"], ["b"])
    assert (labels(new.entries), labels(new.skipped)) == (["b"], ["a"])
    assert new.settings.wheel_dir == Path("wheelhouse/trixie-aarch64")
    assert new.settings.target == ("trixie-aarch64",)


def test_lines_and_constraints_of_a_project_are_joined_unless_they_pin_two_releases():
    Path("c.txt").write_text("a!=1.5\nb<1; sys_platform == 'win32'\nunused==1\n")
    (request,) = requests_for("-c c.txt\nA>=1\na<2\nb==1\nb==2\n", "b==1")
    assert labels(request.distinct_entries()) == ["b==1", "A!=1.5,<2,>=1", "b==2"]
    assert request.settings.wheel_dir == Path("wheelhouse")


def test_a_files_options_become_settings():
    (request,) = requests_for("--prefer-binary\n--no-binary :all:\n-i https://index.example/s\n")
    settings = request.settings
    assert (settings.prefer_binary, settings.no_binary) == (True, (":all:",))
    assert settings.index_url == "https://index.example/s"


def test_hashes_come_from_lines_constraints_and_urls():
    Path("c.txt").write_text(f"b==1 --hash={HASH}")
    url = f"https://files.example/c-1.tar.gz#{HASH.replace(':', '=')}"
    (request,) = requests_for(f"a==1 --hash={HASH}\nb\n{url}", constraint=(Path("c.txt"),))
    assert request.hashes == {"a": (HASH,), "b": (HASH,), "c": (HASH,)}


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        (f"a==1 --hash={HASH}\nb==1", {}, "r.txt:2: b==1 has no --hash"),
        ("a==1", {"require_hashes": True}, "r.txt:1: a==1 has no --hash"),
        (f"./ --hash={HASH}", {}, "r.txt:1: . is a folder"),
        ("a", {"target": ("bookworm-armv7l", "bookwrom")}, "no target named"),
        ("a", {"target": ()}, "No target"),
    ],
)
def test_slips_are_refused_before_any_work(text, settings, message):
    Path("setup.py").touch()
    with pytest.raises(UsageError, match=message):
        requests_for(text, **settings)


@pytest.mark.parametrize(
    ("jobs", "limit", "gigabytes", "cores", "builds"),
    [(8, None, 32, 8, 8), (8, None, 4, 3, 3), (4, None, 1, 1, 1), (8, 6 * 10**9, 16, 8, 2)],
)
def test_capacity(jobs, limit, gigabytes, cores, builds):
    capacity = Capacity.of(Settings(jobs=jobs, memory=limit), gigabytes * 10**9)
    assert capacity == Capacity(cores, builds)


def test_modules_to_import():
    names = [
        *("a/__init__.py", "a/b.py", "a/_c.abi3.so", "a/tests/_d.abi3.so", "a.libs/libz.so"),
        *("space/e/__init__.py", "space/e/f.py", "_g.cpython-311-arm-linux-gnueabihf.so"),
        *("a-1.data/purelib/h.py", "a-1.data/scripts/i.py", "tests/__init__.py", "setup.py"),
    ]
    assert importable("py-h", names) == Importable(("h",), ("h", "_g", "a", "space.e"), ("a._c",))


@pytest.mark.parametrize(
    ("text", "allowed"),
    [
        ("--all-releases A,b\n--only-final b", [True, False, None]),
        ("--only-final a\n--all-releases :all:\n--only-final=c", [True, True, False]),
        ("--pre\n--only-final a,b\n--only-final :none:,c", [True, True, False]),
    ],
)
def test_the_last_word_on_pre_releases_holds(text, allowed):
    (request,) = requests_for(text)
    assert [allows_prereleases(name, request.settings) for name in "abc"] == allowed


def test_an_extra_or_a_group_that_no_file_has():
    with pytest.raises(UsageError, match="no extra 'guy'") as caught:
        read_requests([], [PROJECTS / "uv/uv.lock"], Settings(extra=("guy",)))
    assert "Did you mean gui?" in caught.value.hint
    with pytest.raises(UsageError, match="no group 'dev'"):
        requests_for("a", group=("dev",))


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("pyproject.toml", "[project]\nname = 'My_App'"),
        ("pyproject.toml", "[tool.poetry]\nname = 'my-app'"),
        ("setup.py", "setup(\n    version='1',\n    name='my-app',\n)"),
    ],
)
def test_a_folder_is_shown_by_its_projects_name(file, text):
    Path(file).write_text(text)
    (request,) = requests_for("-e .")
    assert list(request.notes()) == ["my-app is built as an ordinary wheel, not an editable one."]
