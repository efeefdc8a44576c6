import re
from datetime import UTC, datetime
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from builder.cli import options, run
from builder.errors import UsageError
from builder.settings import Settings
from builder.util.text import parse_size, printable


@pytest.fixture
def load(tmp_path):
    def load(text, **flags):
        (tmp_path / "settings.toml").write_text(text)
        return Settings.load(flags, tmp_path / "settings.toml")

    return load


def test_a_flag_beats_a_variable_which_beats_the_file(load, monkeypatch):
    monkeypatch.setenv("BUILDER_RETRIES", "2")
    monkeypatch.setenv("BUILDER_JOBS", "2")
    loaded = load("jobs = 1\nretries = 1\nmax_depth = 1", jobs="3")
    assert (loaded.jobs, loaded.retries, loaded.max_depth) == (3, 2, 1)


def test_values_as_people_write_them(load, monkeypatch):
    monkeypatch.setenv("BUILDER_NO_EXTRA_INDEX", "Yes")
    monkeypatch.setenv("BUILDER_APT", "m4 swig")
    loaded = load(
        'target = "x"\nmemory = "1.5 GiB"\nas-of = 2024-05-31\nconfig-settings = {a = "b"}'
    )
    assert (loaded.no_extra_index, loaded.apt, loaded.target) == (True, ("m4", "swig"), ("x",))
    assert (loaded.memory, loaded.config_settings) == (3 * 2**29, ("a=b",))
    assert loaded.as_of == datetime(2024, 5, 31, 23, 59, 59, 999999, UTC)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("whel-dir = 'x'", "Did you mean wheel-dir?"),
        ("jobs = 0", "jobs"),
        pytest.param("jobs = " + "9" * 5000, "not valid TOML", id="endless number"),
        ("engine = 'lxc'", "engine"),
        ("as-of = '31/05/2024'", "2024-05-31"),
        ("memory = 'plenty'", "500M"),
        ("target = \u201cx\u201d", "word processor"),
    ],
)
def test_mistakes_name_the_file_and_the_way_out(load, text, words):
    with pytest.raises(UsageError, match=r"settings\.toml") as caught:
        load(text)
    assert words in f"{caught.value.message} {caught.value.hint}"


def test_every_setting_is_a_flag_and_is_documented():
    manual = (Path(__file__).parents[1] / "docs/settings.md").read_text()
    assert set(options.EVERYTHING) <= set(Settings.__struct_fields__)
    flags = (f"--{name}" for name in Settings.__struct_encode_fields__)
    assert [flag for flag in flags if flag not in manual] == []


@settings(derandomize=True)
@given(st.integers(0, 999), st.sampled_from([("", 1), ("k", 1000), (" MB", 10**6), ("GiB", 2**30)]))
def test_sizes(number, unit):
    assert parse_size(f"{number}{unit[0]}") == number * unit[1]


@settings(derandomize=True)
@given(st.text(st.sampled_from("\x1b[]0;1m\x07\x9b\n\r\u202ea\\")))
def test_printable_text_has_nothing_for_a_terminal_to_obey(text):
    assert printable(text).isprintable()


def test_the_help_of_run_has_each_flag_in_one_section_and_the_common_ones_first():
    text = CliRunner().invoke(run.command, ["--help"]).output
    common, _, rest = text.partition("\nCommon options:\n")[2].partition("\n\n")
    assert all(flag in common for flag in ("--requirement", "--deps", "--target", "--wheel-dir"))
    assert "--max-depth" in rest.partition("\nLimits:\n")[2]
    listed = re.findall(r"^  (?:-\w, )?--([\w-]+)", text, re.MULTILINE)
    assert len(listed) == len(set(listed)) and set(listed) >= {*Settings.__struct_encode_fields__}


def test_a_projects_table_stands_between_the_users_file_and_the_variables(tmp_path, monkeypatch):
    (tmp_path / "settings.toml").write_text("jobs = 1\ntimeout = 1\nretries = 1")
    (project := tmp_path / "pyproject.toml").write_text(
        "[tool.builder]\njobs = 2\ntimeout = 2\nrecipe-dir = ['recipes']\nenv = {A = 'b=c'}"
    )
    monkeypatch.setenv("BUILDER_JOBS", "3")
    loaded = Settings.load({}, tmp_path / "settings.toml", project)
    assert (loaded.retries, loaded.timeout, loaded.jobs) == (1, 2, 3)
    assert (loaded.recipe_dir, loaded.variables) == ((tmp_path / "recipes",), {"A": "b=c"})


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("allow_network = true", "cannot set allow-network"),
        ("engine = 'none'", "cannot set engine"),
        ("trusted-host = 'index.example'", "cannot set trusted-host"),
        ("dep = true", "unknown key"),
        ("env = ['A']", "NAME=VALUE"),
    ],
)
def test_what_a_project_cannot_set(tmp_path, line, words):
    (tmp_path / "pyproject.toml").write_text(f"[tool.builder]\n{line}")
    (tmp_path / "uv.lock").write_text("version = 1")
    result = CliRunner().invoke(run.command, ["-r", str(tmp_path / "uv.lock")])
    assert words in result.exception.message
