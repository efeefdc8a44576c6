import pickle
import re
from datetime import UTC, datetime

import click
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from builder.cli import options, run
from builder.errors import UsageError
from builder.settings import DECLARED, DEFAULT_TARGET, Group, Settings
from builder.settings.project import project_of
from builder.util.text import parse_size, printable
from scripts import settings_page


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
        ("accept = ['cpuu']", "'cpuu' is not a choice"),
        ("as-of = '31/05/2024'", "2024-05-31"),
        ("memory = 'plenty'", "500M"),
        ("target = \u201cx\u201d", "word processor"),
    ],
)
def test_mistakes_name_the_file_and_the_way_out(load, text, words):
    with pytest.raises(UsageError, match=r"settings\.toml") as caught:
        load(text)
    assert words in f"{caught.value.message} {caught.value.hint}"


def test_every_field_is_declared_and_the_reference_page_is_current():
    assert tuple(DECLARED) == Settings.__struct_fields__
    assert settings_page.PAGE.read_text() == settings_page.page(), "Run scripts/settings_page.py"


@pytest.mark.parametrize("setting", DECLARED.values(), ids=DECLARED)
def test_the_example_of_a_setting_sets_it_and_only_an_input_changes_the_key(setting):
    @click.command()
    @options.with_settings(DECLARED, chooses_targets=True)
    def command(settings):
        return settings

    loaded, default = command(settings_page.example(setting), standalone_mode=False), Settings()
    changed = [name for name in DECLARED if getattr(loaded, name) != getattr(default, name)]
    assert changed == [setting.name]
    assert (loaded.inputs() != default.inputs()) == (setting.about.slot is not None)


def test_inputs_keep_the_places_that_stored_keys_have():
    assert Settings(strict=True).inputs() == [
        *(None, (), False, False, (), (), (), False, None, False, False, False)
    ]
    moment = datetime(2024, 5, 31, tzinfo=UTC)
    chosen = Settings(
        index_url="i",
        extra_index_url=("x",),
        no_index=True,
        find_links=("f",),
        package_index=("p",),
        only_binary=("o",),
        as_of=moment,
        allow_network=True,
        only_final=("l",),
    )
    assert chosen.inputs() == [
        *("i", ("x",), False, True, ("f",), ("p",), ("o",), False, moment, False, False, True),
        *((), ("l",)),
    ]
    other = chosen.replace(no_repair=True, allow_network=False)
    assert other.inputs(Group.FILES) == chosen.inputs(Group.FILES) != Settings().inputs(Group.FILES)


def test_the_default_target_counts_as_named_only_when_someone_names_it(load):
    unnamed = pickle.loads(pickle.dumps(load("").replace(jobs=1)))
    named = [load(f"target = '{DEFAULT_TARGET}'"), unnamed.replace(target=(DEFAULT_TARGET,))]
    assert [each.target_is_named for each in (unnamed, *named)] == [False, True, True]
    assert {each.target for each in (unnamed, *named)} == {(DEFAULT_TARGET,)}


@settings(derandomize=True)
@given(st.integers(0, 999), st.sampled_from([("", 1), ("k", 1000), (" MB", 10**6), ("GiB", 2**30)]))
def test_sizes(number, unit):
    assert parse_size(f"{number}{unit[0]}") == number * unit[1]


@settings(derandomize=True)
@given(st.text(st.sampled_from("\x1b[]0;1m\x07\x9b\n\r\u202ea\\")))
def test_printable_text_has_nothing_for_a_terminal_to_obey(text):
    assert printable(text).isprintable()


def test_short_help_has_the_everyday_flags_and_long_help_has_each_flag_once():
    def listed(flag):
        text = CliRunner().invoke(run.command, [flag]).output
        return re.findall(r"^  (?:-\w, )?--([\w-]+)", text, re.MULTILINE)

    short, long = listed("-h"), listed("--help")
    assert {"requirement", "deps", "target", "wheel-dir"} < set(short) and len(short) <= 13
    assert long[: len(short)] == short
    assert len(long) == len(set(long)) and set(long) >= {*Settings.__struct_encode_fields__}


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


@pytest.mark.parametrize("table", ["tool.Builder", "Tool.builder", "tools.builder"])
def test_a_misspelt_table_is_refused(tmp_path, table):
    (tmp_path / "pyproject.toml").write_text(f"[{table}]\ndeps = true")
    with pytest.raises(UsageError, match=re.escape(f"[{table}]")):
        project_of([tmp_path / "uv.lock"])


def test_the_table_is_that_of_the_named_file_unless_it_is_a_lock(tmp_path):
    for name in ("pyproject.toml", "pyproject.TOML", "other.toml"):
        (tmp_path / name).write_text("[tool.builder]\ndeps = true")
        assert project_of([tmp_path / name]) == tmp_path / name
    (tmp_path / "kept.toml").write_text("lock-version = '1.0'\n[tool.builder]\napt = []")
    assert project_of([tmp_path / "kept.toml"]) == tmp_path / "pyproject.toml"
