"""Locks that the real uv has just written."""

import sys
from pathlib import Path

import pytest

from builder.errors import UsageError
from builder.resolve.requirements_file import read_build_constraints, read_requirements
from builder.settings import Settings
from builder.sources.fetch import looked_into
from tests.index.conftest import PLATFORM
from tests.support.dists import make_wheel
from tests.support.generated_locks import Tool, compare, ours, write_project
from tests.support.locked import PROJECTS, commit, git


@pytest.fixture
def uv(tmp_path):
    return Tool("uv", str(Path(sys.executable).with_name("uv")), tmp_path / "uv-cache")


@pytest.fixture
def lock(uv, index, tmp_path):
    """Locks a project with these tables, and gives the lock's path."""
    for name in ("a", "b", "c"):
        index.add(make_wheel(tmp_path, name, "1", requires=["c; extra == 'x'"] * (name == "a")))

    def lock(dependencies, tool={}, **tables):  # noqa: B006
        project = {"name": "app", "version": "1", "requires-python": ">=3.11"}
        project |= {"dependencies": dependencies, **tables.pop("project", {})}
        tool = {"uv": {"index": [{"url": index.url, "default": True}], **tool}}
        write_project(tmp_path / "app", {"project": project, "tool": tool, **tables})
        done = uv.run(tmp_path / "app", "lock")
        assert not done.returncode, done.stderr
        return tmp_path / "app/uv.lock"

    return lock


@pytest.mark.parametrize("seed", range(1, 4))
def test_a_generated_project_gives_what_uv_exports(uv, index, tmp_path, seed):
    outcomes = list(compare(uv, seed, index, tmp_path))
    assert outcomes and not any(outcomes), list(filter(None, outcomes))


def test_an_extra_with_a_conflict_is_reached_through_an_extra_or_a_group(lock):
    extras = {"one": ["a"], "two": ["b"], "all": ["app[one]"]}
    conflicts = {"conflicts": [[{"extra": "one"}, {"extra": "two"}]]}
    tables = {
        "project": {"optional-dependencies": extras},
        "dependency-groups": {"dev": ["app[two]"]},
    }
    path = lock([], conflicts, **tables)
    assert ours(path, ["all"], [], PLATFORM) == {"a==1"}
    assert ours(path, [], ["dev"], PLATFORM) == {"b==1"}


def test_a_lock_is_refused_once_its_project_has_changed(lock):
    path = lock(["a>=1", "b; sys_platform == 'win32'"])
    pyproject = path.with_name("pyproject.toml")
    text = pyproject.read_text()
    for old, new, problem in (
        ('"a>=1"', '"a>=1", "c"', "has no c"),
        ("a>=1", "a>=2", "has no a>=2"),
        ("a>=1", "a[x]>=1", "now needs a[x]"),
        ("win32", "linux", "has no b"),
        ('"a>=1",', "", "no longer needs a"),
    ):
        pyproject.write_text(text.replace(old, new))
        assert problem in ours(path, [], [], PLATFORM)
    pyproject.write_text(text.replace("a>=1", "A >= 1.0"))
    assert ours(path, [], [], PLATFORM) == {"a==1"}
    pyproject.unlink()
    assert ours(path, [], [], PLATFORM) == {"a==1"}


def test_build_constraints_reach_the_settings(lock):
    path = lock(["a"], {"build-constraint-dependencies": ["tool<2; os_name == 'posix'"]})
    for file in (path, path.with_name("pyproject.toml")):
        settings = read_requirements(file).apply(Settings(), PLATFORM)
        constraints = read_build_constraints(settings.build_constraint)
        assert list(map(str, constraints)) == ['tool<2; os_name == "posix"']


def test_a_wheel_in_a_repository_and_git_lfs(lock, tmp_path):
    wheel = make_wheel(tmp_path / "repository/dist", "w", "1")
    commit(repository := tmp_path / "repository", {})
    git(repository, "tag", "v1")
    source = {"git": repository.as_uri(), "path": f"dist/{wheel.name}", "tag": "v1"}
    path = lock(["w"], {"sources": {"w": source}})
    path.write_text(path.read_text().replace("tag=v1", "tag=v1&lfs=true"))
    pyproject = path.with_name("pyproject.toml")
    for file in (path, pyproject):
        (entry,) = read_requirements(file).for_target(PLATFORM)
        url = looked_into(entry.spec, Settings(cache_dir=tmp_path / "cache")).url
        assert Path(url.removeprefix("file://")).read_bytes() == wheel.read_bytes()
    pyproject.write_text(pyproject.read_text().replace('"v1"', '"v2"'))
    assert "from another revision" in ours(path, [], [], PLATFORM)


def test_poetrys_marker_for_nothing(tmp_path):
    text = (PROJECTS / "poetry-2/poetry.lock").read_text()
    path = tmp_path / "poetry.lock"
    path.write_text(text.replace('name = "deep"\n', 'name = "deep"\nmarkers = "<empty>"\n'))
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/setup.py").touch()
    chosen = ours(path, [], [], PLATFORM)
    assert "web==1.0" in chosen and "deep==1.0" not in chosen


def test_an_archive_or_a_huge_file_after_r_is_refused_unread(tmp_path):
    with (huge := tmp_path / "huge.txt").open("wb") as file:
        file.truncate(3 * 10**9)
    for path, problem in ((huge, "over the limit"), (make_wheel(tmp_path, "a", "1"), "not a text")):
        with pytest.raises(UsageError, match=problem):
            read_requirements(path)
