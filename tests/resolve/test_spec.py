from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.requirements import Requirement as R

from builder.errors import UsageError
from builder.resolve.spec import parse_spec
from tests.support.dists import make_sdist, make_wheel


@pytest.mark.parametrize(
    "text",
    ["a", "A.b[x]>=1,<2", "a; os_name == 'a/b'", "a @ https://files.example/main.zip", "2to3"],
)
def test_requirements(text):
    assert parse_spec(f" {text}\u200b\n") == R(text)


def test_paths(tmp_path):
    sdist, wheel = make_sdist(tmp_path, "a", "1"), make_wheel(tmp_path, "a_b", "1")
    (project := tmp_path / "project").mkdir()
    (project / "setup.py").touch()
    assert parse_spec(sdist.name, tmp_path) == parse_spec(sdist.as_uri()) == sdist
    for text in ("./project", "project/", str(project), f"a @ {project.as_uri()}", "a @ ./project"):
        assert parse_spec(text, tmp_path) == project
    assert parse_spec("project", tmp_path) == R("project")
    assert parse_spec(str(wheel)) == R(f"a-b @ {wheel.as_uri()}")


def test_urls_are_named_by_their_file():
    url = "https://files.example/Foo_Bar-1.0.tar.gz#sha256=ab"
    assert parse_spec(url) == R(f"foo-bar @ {url}")
    assert parse_spec("https://files.example/main.zip#egg=a").name == "a"


@pytest.mark.parametrize(
    ("text", "correction"),
    [
        *((f"pkg{slip}1.2", "pkg==1.2") for slip in ("=", " ", "@", ":", " = ", "= =")),
        ("pkg=>1.2", "pkg>=1.2"),
        ('pkg = "^1.2"', "pkg~=1.2"),
        ("pkg[x]=1.2=py_0", "pkg[x]==1.2"),
        ("pkg>=1 <2", "pkg>=1,<2"),
        ("pkg==1.x", "pkg==1.*"),
        ("pkg==latest", "pkg"),
        ("pip install pkg==1.2", "pkg==1.2"),
        ("pkg; os_name == \u201cposix\u201d", 'pkg; os_name == "posix"'),
    ],
)
def test_slips_get_a_correction(text, correction):
    with pytest.raises(UsageError) as caught:
        parse_spec(text)
    assert caught.value.hint == f"Did you mean {correction}?"


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("1.2", "is a version"),
        ("file://[odd/gone.zip", "does not exist"),
        ("~\0", "not a valid requirement"),
        ("gone-1.0.tar.gz", "does not exist"),
        (".", "neither pyproject.toml nor setup.py"),
        ("requirements.txt", "is a file"),
        ("./requirements.txt", "not an sdist"),
        ("a @ hg+https://me:hunter2@code.example/a", r"hg\+https://code.example/a is a repos"),
        ("https://files.example/main.zip", "which project"),
        ("https://files.example/project/a/", "not the HTTP or file: URL"),
    ],
)
def test_refusals(tmp_path, text, problem):
    (tmp_path / "requirements.txt").touch()
    with pytest.raises(UsageError, match=problem):
        parse_spec(text, tmp_path)


PIECES = ["a", "1.2", "==", "=", " ", "@", "[", "]", ";", "/", "~", ".zip", "file:", "https://"]


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES) | st.characters(), max_size=8).map("".join))
def test_any_text_is_a_spec_or_a_usage_error(text):
    try:
        assert isinstance(parse_spec(text), R | Path)
    except UsageError as error:
        assert "\x1b" not in error.message + error.hint
