import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.requirements import Requirement as R

from builder.errors import UsageError
from builder.resolve.requirements_file import read_constraints, read_requirements
from builder.settings import Settings
from tests.index.conftest import OTHER_TARGETS, PLATFORM
from tests.support.dists import make_sdist, make_wheel

A, B = (f"sha256:{digit * 64}" for digit in "ab")


@pytest.fixture
def write(tmp_path):
    def write(text, name="requirements.txt", encoding="utf-8"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode(encoding))
        return path

    return write


def specs(entries):
    return [str(entry.spec) for entry in entries]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_compiled_file(write, encoding, newline):
    text = f"""# café \\
a[x]==1 \\
    --hash={A} \\
    --hash {B.upper()}
    # via app

b>=2 ; platform_machine == "x86_64"  # not here
c @ https://files.example/c-1.zip#sha256=00
"""
    path = write(text.replace("\n", newline), encoding=encoding)
    file = read_requirements(path)
    assert [entry.origin for entry in file.requirements] == [f"{path}:{n}" for n in (2, 7, 8)]
    assert specs(file.for_target(PLATFORM)) == [
        "a[x]==1",
        "c @ https://files.example/c-1.zip#sha256=00",
    ]
    assert (file.hashes(PLATFORM), file.require_hashes) == ({"a": (A, B)}, True)


def test_includes_are_relative_to_their_file(write):
    write("b\n-c pins.txt\n", "sub/more.txt")
    write(f"b<2 --hash={A}", "sub/pins.txt")
    file = read_requirements(write("a\n-r sub/more.txt\n--requirement=sub/more.txt\nc"))
    assert (specs(file.requirements), file.constraints) == (["a", "b", "c"], (R("b<2"),))
    assert file.hashes(PLATFORM) == {"b": (A,)}


def test_index_options(write, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "t0k")
    (tmp_path / "my wheels").mkdir()
    text = """-i https://${TOKEN}@index.example/simple
--extra-index https://extra.example
-f "my wheels"
--pre --no-binary=a,b --only-binary :all: --prefer-binary
--trusted-host extra.example
"""
    file = read_requirements(write(text))
    assert file.prefer_binary
    assert file.apply(Settings(extra_index_url=("https://first.example",))) == Settings(
        index_url="https://t0k@index.example/simple",
        extra_index_url=("https://first.example", "https://extra.example"),
        find_links=(str(tmp_path / "my wheels"),),
        pre=True,
        no_binary=("a,b",),
        only_binary=(":all:",),
        trusted_host=("extra.example",),
    )


def test_paths_keep_their_extras_and_markers(write, tmp_path):
    sdist, wheel = make_sdist(tmp_path, "a", "1"), make_wheel(tmp_path, "b", "1")
    project = write("", "my app/setup.py").parent
    text = f"{sdist.name}\n./my app[x] ; os_name == 'nt'\n{wheel}[y]; os_name == 'posix'\n"
    entries = read_requirements(write(text)).requirements
    assert [entry.spec for entry in entries[:2]] == [sdist, project]
    assert entries[2].spec.url == wheel.as_uri()
    assert [entry.extras for entry in entries] == [set(), {"x"}, {"y"}]
    assert [entry.applies(PLATFORM) for entry in entries] == [True, False, True]


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("-e gone", "gone does not exist"),
        ("--pre -e .", "must start its line"),
        ("hg+https://me:hunter2@code.example/a#egg=a", "is a repository"),
        ("a @ git+https://me:hunter2@code.example/a@--upload-pack=x", "not a branch"),
        ("a @ git+https://code.example/a#subdirectory=../b", "not inside the repository"),
        ("https://code.example/main.zip", "does not say which project"),
        ("a --config-settings x=y", "not supported"),
        ("a --pre", "line of its own"),
        ("a=1.2", "Did you mean a==1.2?"),
        ("--extra-indx-url x", "Did you mean --extra-index-url?"),
        ("--index-url", "requires argument"),
        ("--pre a", "belongs to no option"),
        ("-f 'open", "not closed"),
        ("a --hash=md5:00", "not a hash"),
        (f"--hash={A}", "backslash"),
        ("-i https://${NOT_SET_ANYWHERE}@index.example", "NOT_SET_ANYWHERE is not set"),
        ("-r gone.txt", "Cannot read"),
        ("-r https://me:hunter2@files.example/r.txt", "Cannot include"),
        ("-r ./requirements.txt", "include each other"),
    ],
)
def test_refusals_name_the_file_and_line(write, line, problem):
    path = write(f"ok\n\n{line}\n")
    with pytest.raises(UsageError) as caught:
        read_requirements(path)
    said = f"{caught.value.message} {caught.value.hint}"
    assert said.startswith(f"{path}:3: ")
    assert problem in said
    assert "hunter2" not in said


def test_constraints(write):
    write("b<2", "more.txt")
    assert set(read_constraints([write("a==1\n-c more.txt")])) == {R("a==1"), R("b<2")}
    with pytest.raises(UsageError, match=r"txt:1: A constraint cannot have extras"):
        read_constraints([write("a[x]==1")])


def test_pyproject(write):
    text = '[project]\nrequires-python = ">=3"\ndependencies = ["a>=1", "b; os_name == \'nt\'"]'
    assert specs(read_requirements(write(text, "pyproject.toml")).for_target(PLATFORM)) == ["a>=1"]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("[tool.other]", r"no \[project\]"),
        ('[project]\ndynamic = ["dependencies"]', "is dynamic"),
        ('[project]\ndependencies = "a"', "list of strings"),
        ('[project]\ndependencies = ["a", "b=1"]', r"dependencies\[1\]"),
        ('lock-version = "1.0"', "not a valid lock file"),
    ],
)
def test_bad_toml(write, text, problem):
    with pytest.raises(UsageError, match=problem):
        read_requirements(write(text, "pyproject.toml"))


LOCK = f"""
lock-version = "1.0"
created-by = "tests"
requires-python = ">=3.11"
extras = ["gui"]
default-groups = ["main"]

[[packages]]
name = "a"
version = "1"
marker = "'main' in dependency_groups and sys_platform == 'linux'"
index = "https://index.example/simple"
sdist = {{ url = "https://files.example/a-1.tar.gz", hashes = {{ sha256 = "{A[7:]}" }} }}

[[packages]]
name = "b"
wheels = [{{ path = "wheels/b-2-py3-none-any.whl", hashes = {{ sha256 = "{B[7:]}" }} }}]

[[packages]]
name = "c"
marker = "'gui' in extras"
archive = {{ url = "https://files.example/main.zip", hashes = {{ sha256 = "{B[7:]}" }} }}
"""


def test_pylock(write, tmp_path):
    file = read_requirements(write(LOCK, "pylock.toml"))
    pins = [f"{entry.spec.name}{entry.spec.specifier}" for entry in file.for_target(PLATFORM)]
    assert (pins, file.hashes(PLATFORM)) == (["a==1", "b==2"], {"a": (A,), "b": (B,)})
    assert file.apply(Settings(), PLATFORM) == Settings(
        package_index=("a=https://index.example/simple",)
    )
    assert file.requirements[1].files[0].url == (tmp_path / "wheels/b-2-py3-none-any.whl").as_uri()
    assert not file.apply(Settings(index_url="https://mirror.example"), PLATFORM).package_index
    with pytest.raises(UsageError, match=r"is for Python >=3\.11"):
        file.for_target(OTHER_TARGETS["older"])


def test_reading_imports_neither_the_network_nor_the_resolver():
    program = "import sys, builder.resolve.requirements_file; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"httpx", "resolvelib"}.isdisjoint(modules)


PIECES = [*"a \n\\#;[]'/\0@", "==1", "-r ", "-f ", " --hash=", "${", "file:", "//[", ".zip", "--"]


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=10).map("".join))
def test_any_text_is_read_or_refused_by_line(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "fuzzed.txt"
    path.write_text(text)
    try:
        entries = read_requirements(path).requirements
    except UsageError as error:
        assert error.message.startswith(f"{path}:")
    else:
        assert all(isinstance(entry.spec, R | Path) for entry in entries)


def test_no_require_hashes(write):
    text = f"a==1 --hash={A}\nb\n--no-require-hashes\n"
    file = read_requirements(write(text))
    assert (file.require_hashes, file.hashes(PLATFORM)) == (False, {"a": (A,)})
    with pytest.raises(UsageError, match="has both"):
        read_requirements(write(text + "--require-hashes"))


@pytest.mark.parametrize("line", ["-e lib[x]", "-e ./lib[x]", "--editable='lib[x]'", "-elib[x]"])
def test_an_editable_folder_is_an_ordinary_one(write, line):
    folder = write("", "lib/setup.py").parent
    (entry,) = read_requirements(write(line)).requirements
    assert (entry.spec, entry.extras, entry.editable) == (folder, {"x"}, True)
