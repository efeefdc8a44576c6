"""Projects as uv and Poetry keep them. The real tools wrote the lock files."""

import shutil
import tomllib
from pathlib import Path

import msgspec
import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st
from poetry.core.constraints.version import Version, parse_constraint

from builder.errors import UsageError
from builder.resolve.entries import Selection
from builder.resolve.formats.poetry_tables import version_ranges
from builder.resolve.requirements_file import read_constraints, read_requirements
from builder.settings import Settings
from tests.index.conftest import OTHER_TARGETS, PLATFORM
from tests.support.locked import COMMIT, PROJECTS

ARM64 = msgspec.structs.replace(PLATFORM, machine="aarch64")
LOCKS = ["uv/uv.lock", "poetry-2/poetry.lock", "poetry-1/poetry.lock"]
TABLES = ["uv/pyproject.toml", "poetry-2/pyproject.toml", "poetry-1/pyproject.toml"]
OWN = "https://private.example/simple"


def read(path, extras=(), groups=()):
    file = read_requirements(PROJECTS / path, Selection.of(extras, groups))
    file.with_dependencies = True
    return file


def wanted(path, extras=(), groups=(), platform=PLATFORM):
    """Each project's specifier, URL or folder."""

    def describe(spec):
        if isinstance(spec, Path):
            return str(spec.relative_to((PROJECTS / path).parent))
        return spec.url or str(spec.specifier)

    entries = read(path, extras, groups).for_target(platform)
    return {entry.project: describe(entry.spec) for entry in entries}


@pytest.fixture
def write(tmp_path):
    def write(text, name="pyproject.toml"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    return write


def project(name, *dependencies):
    return f'[project]\nname = "{name}"\ndependencies = {list(dependencies)}\n'


def test_the_main_dependencies_of_a_uv_lock():
    pins = {"base": "==2.0"} | dict.fromkeys(("deep", "private", "split", "web"), "==1.0")
    assert wanted(LOCKS[0]) == pins | {"lib": "packages/lib", "inner": "vendor/inner"}


@pytest.mark.parametrize("path", LOCKS[1:])
def test_the_main_dependencies_of_a_poetry_lock(path):
    pins = dict.fromkeys(("deep", "private", "split", "tls", "web"), "==1.0")
    assert wanted(path) == pins | {"base": "==2.0", "lib": "lib"}


@pytest.mark.parametrize("path", LOCKS)
def test_a_lock_gives_hashes_and_indexes(path):
    file = read(path)
    assert all(entry.is_locked for entry in file.for_target(PLATFORM))
    assert file.hashes(PLATFORM)["private"][0] in (PROJECTS / path).read_text()
    assert f"private={OWN}" in file.apply(Settings(), PLATFORM).package_index


@pytest.mark.parametrize("path", LOCKS + TABLES)
def test_markers_extras_and_groups(path):
    main = wanted(path).keys()
    assert "2.0" in wanted(path, platform=ARM64)["split"]
    assert wanted(path, ["GUI"]).keys() - main == {"screen"}
    assert wanted(path, groups=["lint"]).keys() - main == {"checker"}
    assert {"gui", "far"} <= read(path).offered.extras and "lint" in read(path).offered.groups


@pytest.mark.parametrize("path", LOCKS[1:] + TABLES[1:])
def test_a_dependency_for_older_pythons(path):
    assert "checker" not in wanted(path, groups=["lint"], platform=OTHER_TARGETS["newer"])


@pytest.mark.parametrize("path", [LOCKS[0], TABLES[0]])
def test_a_project_that_asks_for_its_own_extras(path):
    assert wanted(path, groups=["dev"]).keys() - wanted(path).keys() == {"checker", "screen"}
    assert "app" not in wanted(path, ["all"]) and "screen" in wanted(path, ["all"])


def test_conflicting_extras_of_a_uv_lock():
    assert [wanted(LOCKS[0], [extra])["base"] for extra in ("old", "new")] == ["==1.0", "==2.0"]
    with pytest.raises(UsageError, match="new and old conflict"):
        wanted(LOCKS[0], ["old", "new"])


@pytest.mark.parametrize("path", LOCKS + TABLES)
def test_a_python_that_the_target_fails_names_a_target_that_fits(path):
    with pytest.raises(UsageError, match=r"is for Python .*>=3\.11.* has 3\.9\.2") as caught:
        wanted(path, platform=OTHER_TARGETS["older"])
    assert "bookworm-armv7l" in caught.value.hint and "bullseye" not in caught.value.hint


@pytest.mark.parametrize("path", TABLES)
def test_sources_hold_even_where_the_user_names_an_index(path):
    applied = read(path).apply(Settings(index_url="https://mirror.example"), PLATFORM)
    assert applied.package_index == (f"private={OWN}",)
    assert applied.index_url == "https://index.example/simple"
    assert wanted(path)["lib"].endswith("lib")


def test_the_sources_of_a_member_count_too(write):
    assert wanted(TABLES[0])["inner"] == "vendor/inner"
    member = read("uv/packages/lib/pyproject.toml").for_target(PLATFORM)
    assert member[0].spec == PROJECTS / "uv/vendor/inner"


def test_a_member_inherits_the_sources_of_its_workspace(write, tmp_path):
    write('[tool.uv.workspace]\nmembers = ["*"]\n[tool.uv.sources]\nb = { workspace = true }')
    write(project("b"), "b/pyproject.toml")
    (entry,) = read(write(project("a", "b>=1"), "a/pyproject.toml")).for_target(PLATFORM)
    assert entry.spec == tmp_path / "b"


def test_a_source_for_one_machine_or_one_extra(write):
    path = write(
        project("a", "b")
        + '[project.optional-dependencies]\nx = ["c"]\ny = ["c"]\n[tool.uv.sources]\n'
        + "b = [{ url='https://files.example/b-1.zip', marker=\"platform_machine=='aarch64'\" }]\n"
        + "c = [{ url = 'https://files.example/c-1.zip', extra = 'x' }]"
    )
    assert wanted(path, ["x"]) == {"b": "", "c": "https://files.example/c-1.zip"}
    assert wanted(path, ["y"], platform=ARM64) == {"b": "https://files.example/b-1.zip", "c": ""}


def test_a_folder_that_is_no_package_gives_its_dependencies(write):
    write(project("b", "c==1") + "[tool.uv]\npackage = false", "b/pyproject.toml")
    path = write(project("a", "b") + '[tool.uv.sources]\nb = { path = "b" }')
    assert wanted(path) == {"c": "==1"}


@pytest.mark.parametrize(
    ("tables", "problem"),
    [
        ('[tool.uv.sources]\nB = { path = "gone" }', "gone does not exist"),
        ('[tool.uv.sources]\nb = { path = "other" }', "holds other, not b"),
        ('[tool.uv.sources]\nb = { index = "own" }', "no index named 'own'"),
        ("[tool.uv.sources]\nb = { workspace = true }", "no member named b"),
        ('[tool.uv.sources]\nb = { svn = "x" }', "unknown key `svn`"),
        ("[tool.uv.sources]\nb = {}", "needs one of"),
        ('[tool.uv.workspace]\nmembers = ["b"]', "member of the workspace, and has no source"),
        ('[tool.uv]\noverride-dependencies = ["b==1"]', "not supported"),
        ('[tool.poetry.dependencies]\nb = { source = "own" }', "no source named 'own'"),
        ('[tool.poetry.dependencies]\nb = { path = "gone" }', "gone does not exist"),
        ('[tool.poetry.dependencies]\nb = { hg = "x" }', "unknown key `hg`"),
        ('[tool.uv.sources]\nb = { path = "needy" }', "build requirement can only have an index"),
    ],
)
def test_a_source_that_cannot_be_honoured_is_an_error(write, tables, problem):
    write(project("other"), "other/pyproject.toml")
    write(project("b"), "b/pyproject.toml")
    backend = '[build-system]\nrequires = ["other"]\n[tool.uv.sources]\nother.path = "../other"'
    write(project("b") + backend, "needy/pyproject.toml")
    with pytest.raises(UsageError, match=problem):
        wanted(write(project("a", "b") + tables))


@pytest.mark.parametrize(
    ("tables", "expected"),
    [
        (f'[[tool.uv.index]]\nurl = "{OWN}"', {"package_index": (f"*={OWN}",)}),
        (f'[[tool.poetry.source]]\nname = "own"\nurl = "{OWN}"', {"index_url": OWN}),
        (
            f'[[tool.poetry.source]]\nname = "own"\nurl = "{OWN}"\npriority = "supplemental"',
            {"package_index": ("*=:main:",), "extra_index_url": (OWN,)},
        ),
        (
            f'[[tool.poetry.source]]\nname = "own"\nurl = "{OWN}"\n'
            '[[tool.poetry.source]]\nname = "PyPI"\npriority = "supplemental"',
            {"package_index": (f"*={OWN}",), "extra_index_url": (OWN,)},
        ),
    ],
)
def test_indexes_keep_their_order(write, tables, expected):
    file = read(write(project("a", "b") + tables))
    assert file.apply(Settings(), PLATFORM) == Settings(**expected)


@pytest.mark.parametrize(
    ("lock", "old", "new", "problem"),
    [
        (LOCKS[0], "version = 1\n", "version = 2\n", "uv.lock of version 2"),
        (LOCKS[0], 'name = "deep"\nversion', 'name = "x"\nversion', "needs deep, and lacks it"),
        (LOCKS[1], 'lock-version = "2.1"', 'lock-version = "3.0"', r"poetry.lock of version 3\.0"),
        (LOCKS[1], 'name = "web"', 'name = "x"', "poetry.lock has no web"),
        (LOCKS[2], 'name = "deep"', 'name = "x"', "needs deep, and lacks it"),
    ],
)
def test_a_lock_that_is_unknown_or_stale(tmp_path, lock, old, new, problem):
    shutil.copytree(PROJECTS, tmp_path, dirs_exist_ok=True)
    (tmp_path / lock).write_text((PROJECTS / lock).read_text().replace(old, new))
    with pytest.raises(UsageError, match=problem):
        wanted(tmp_path / lock)


def test_other_files_that_end_in_lock(write):
    assert wanted(write("a==1\n", "requirements.lock")) == {"a": "==1"}
    with pytest.raises(UsageError, match="not supported"):
        read(write("{}", "Pipfile.lock"))
    with pytest.raises(UsageError, match="cannot be a constraints file"):
        read_constraints([PROJECTS / LOCKS[0]])


NUMBERS = st.lists(st.integers(0, 2), min_size=1, max_size=3).map(lambda n: ".".join(map(str, n)))
CLAUSES = st.builds(str.__add__, st.sampled_from(["^", "~", "", ">=", "<", "!=", "> "]), NUMBERS)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(CLAUSES, min_size=1, max_size=2), st.sampled_from([",", " || "]), NUMBERS)
def test_a_constraint_allows_what_it_does_in_poetry(clauses, joint, version):
    text = joint.join(clauses)
    ours = any(version in each for each in version_ranges(text, "test"))
    assert ours == parse_constraint(text).allows(Version.parse(version))


ODD_VALUES = st.sampled_from([None, 1, "", "\0", "a b", "..", "^", True, [], [1], {}, {"a": "b"}])


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.sampled_from(LOCKS + TABLES), st.randoms(use_true_random=False), ODD_VALUES)
def test_any_wrong_value_is_read_or_refused(tmp_path_factory, name, random, value):
    folder = tmp_path_factory.getbasetemp() / "wrong-values"
    if not folder.exists():
        shutil.copytree(PROJECTS, folder)
    original = (PROJECTS / name).read_text()
    places = [([data := tomllib.loads(original)], 0)]
    for parent, key in places:
        if isinstance(child := parent[key], dict | list):
            places += (
                (child, k) for k in (child if isinstance(child, dict) else range(len(child)))
            )
    parent, key = random.choice(places[1:])
    if value is None:
        del parent[key]
    else:
        parent[key] = value
    (folder / name).write_text(tomli_w.dumps(data))
    try:
        file = read(folder / name, ["gui", "all"], ["lint", "dev"])
        assert all(entry.origin for entry in file.for_target(PLATFORM))
        file.apply(Settings(), PLATFORM)
    except UsageError as error:
        assert str(folder) in error.message
    finally:
        (folder / name).write_text(original)


@pytest.mark.parametrize("path", LOCKS + TABLES)
def test_a_url_and_a_repository(path):
    far, revision = wanted(path, ["far"]), COMMIT if path in LOCKS else "refs/tags/v1"
    assert far["remote"] == "https://index.example/files/remote-1.0-py3-none-any.whl"
    assert far["tool"] == f"git+https://git.example/tool.git@{revision}#subdirectory=python"
