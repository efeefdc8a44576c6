"""Help, completion, and slips on the command line."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from queue import SimpleQueue

import click
import pytest

from builder import events
from builder.cli import cli as top
from builder.cli import progress
from tests.support.cli import BUILDER, Cli
from tests.support.dists import make_wheel
from tests.support.tour import commands


def parse(words):
    """Raises unless the words make a whole command line. Runs nothing."""
    command = top
    while isinstance(command, click.Group) and words:
        context = click.Context(command)
        if words[0].startswith("-"):
            break
        _, command, words = command.resolve_command(context, words)
    command.make_context("builder", words).close()


@pytest.fixture
def cli(tmp_path, index):
    return Cli(tmp_path, tmp_path / "cache", index)


def test_every_command_has_an_example_of_its_own_that_parses():
    paths = []
    for path, command in commands():
        text = command.get_help(click.Context(command))
        lines = re.findall(r"^ *(?:[A-Z_]+=\S+ )*(builder .*)", text, re.MULTILINE)
        examples = list(map(shlex.split, lines))
        assert any(tuple(words[: len(path)]) == path for words in examples), path
        for words in examples:
            parse(words[1:])
        paths.append(" ".join(path))
    assert {"builder run", "builder targets remove", "builder farm up"} < set(paths)


def test_help_imports_no_stage():
    code = "import sys, builder.cli as c; c.cli(['-h'], standalone_mode=False); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()[-1]
    ours = {name for name in modules.split() if name.startswith("builder.")}
    assert ours == {"builder.cli", "builder.cli.streams", "builder.errors", "builder.version"}


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("ver", ["verify"]),
        ("cache prune --old", ["--older-than"]),
        (
            "run --target trixie-",
            ["trixie-aarch64", "trixie-armv6l", "trixie-armv7l", "trixie-riscv64"],
        ),
        ("targets prepare bullseye-ar", ["bullseye-armv7l"]),
        ("verify wheel", ["files"]),
        ("run --wheel-dir out", ["files"]),
    ],
)
def test_bash_completes(typed, offered):
    script = f"""
        eval "$(_BUILDER_COMPLETE=bash_source builder)"
        compopt() {{ [ "$2" = default ] && echo files; }}
        COMP_WORDS=(builder {typed}) COMP_CWORD={len(typed.split())}
        _builder_completion builder
        echo "${{COMPREPLY[@]}}"
    """
    env = os.environ | {"PATH": f"{Path(BUILDER).parent}:{os.defpath}"}
    assert subprocess.check_output(["bash", "-c", script], env=env, text=True).split() == offered


@pytest.mark.parametrize(
    ("typed", "answer"),
    [
        ("run demo=1.2", "Did you mean demo==1.2?"),
        ("run other demo 1.2", "Did you mean demo==1.2?"),
        ("run demo 3", "Did you mean demo==3?"),
        ("run demo >= 1.2", "Did you mean 'demo>=1.2'?"),
        ("run demo --target bookworm-armv7", "Did you mean bookworm-armv7l?"),
        ("run demo --wheeldir out", "--wheel-dir"),
        ("run demo --engine podmn", "Did you mean podman? The choices are: bwrap, docker, none,"),
        ("run demo --accept cpuu", "--accept: 'cpuu' is not a choice.\nnext: Did you mean cpu?"),
        ("run demo --timeout 5m", "error: --timeout: Expected a number, got text."),
        ("shell demo --python 3.11 --python 3.13", "takes one --python"),
        ("run demo --test-command a --test-command b", "--test-command is given 2 times"),
        ("run demo -i ./private -i ./public", "--index-url is given 2 times"),
        ("shell demo --target trixie-armv7l --target trixie-aarch64", "takes one --target"),
        ("replay a.log --target trixie-armv7l --target trixie-aarch64", "takes one --target"),
        ("shell wheelhouse -C a=b --pre", "--pre, --config-settings would have no effect"),
        ("shell demo --strict", "No such option"),
        ("replay a.log --no-binary demo", "No such option"),
        ("cache --json prune --all", "--json would have no effect before `prune`"),
        ("targets --json list", "--json would have no effect before `list`"),
        ("build demo", "Did you mean run?"),
    ],
)
def test_a_slip_gets_its_correction_before_any_request(cli, index, typed, answer):
    ran = cli(*typed.split())
    assert (ran.status, index.paths) == (2, [])
    assert answer in ran.stderr


@pytest.mark.parametrize("closing", [">&-", "2>&-", "<&- >&- 2>&-"])
def test_a_closed_stream_is_no_failure(cli, closing):
    ran = cli("targets", prefix=["sh", "-c", f'exec "$@" {closing}', "sh"])
    assert (ran.status, ran.stderr) == (0, "")
    assert not (cli.folder / "cache/locks/gate").read_text()


def test_a_reader_that_has_gone_does_not_fail_the_build(tmp_path, warm_cache, index, publish):
    publish("unread")
    reader, writer = os.pipe()
    os.close(reader)
    cli = Cli(tmp_path, warm_cache, index)
    with cli.start("run", "unread==1.0", "-v", stdout=writer, stderr=writer) as process:
        os.close(writer)
    (record,) = tmp_path.glob("wheelhouse/*.record.json")
    assert (process.returncode, json.loads(record.read_text())["status"]) == (0, "built")


def test_a_user_with_no_home_needs_only_a_cache(cli):
    homeless = ["unshare", "--map-user=54321", "env", "-uHOME", "-uBUILDER_CONFIG_DIR"]
    ran = cli("targets", prefix=homeless)
    assert (ran.status, os.listdir(cli.folder)) == (0, ["cache"]), ran.stderr


def test_a_misspelt_variable_gets_one_warning(cli):
    env = {"BUILDER_OFLINE": "1", "BUILDER_IMAGE": "another program's", "BUILDER_FARM_DIR": "farm"}
    ran = cli("cache", "prune", "--all", env=env)
    assert (ran.status, ran.stderr) == (
        0,
        "warning: BUILDER_OFLINE is not a setting. Did you mean BUILDER_OFFLINE?\n",
    )


@pytest.mark.parametrize(
    ("lines", "shown"),
    [
        (("[417/452] Compiling a.c", "[418/452] Linking"), "[418/452]"),
        (("[ 37%] Building C object a.o",), "[37/100]"),
        (("arm-linux-gnueabihf-g++ -O2 -c a.cc -o a.o", "cc -g -c b.c", "cc -shared"), "[file 2]"),
    ],
)
def test_a_long_build_says_how_far_it_is(monkeypatch, lines, shown):
    monkeypatch.setattr(progress, "_SHORT_PAUSE", 0.01)
    said = SimpleQueue()
    monkeypatch.setattr(progress, "say", said.put)
    with progress.Display() as display, display.watch("demo") as emit:
        emit(events.PhaseStarted(events.Phase.BUILD, "demo"))
        emit(events.Output(lines))
        texts = (said.get(timeout=60) for _ in range(1000))
        assert any(text.startswith(f"demo: building the wheel {shown} (") for text in texts)


def test_a_warning_names_the_build_requirement_that_it_is_about(capsys):
    with progress.Display(quiet=True) as display, display.watch("demo") as emit:
        emit(events.Nested(events.PhaseStarted(events.Phase.FETCH, "needed")))
        emit(events.Nested(events.Warned("cpu", "Theirs.")))
        emit(events.Warned("cpu", "Ours."))
    assert capsys.readouterr().err.splitlines() == [
        "warning (cpu): demo: needed: Theirs.",
        "warning (cpu): demo: Ours.",
    ]


def test_a_shell_for_a_folder_gets_the_packages_of_its_flag(tmp_path, warm_cache, index):
    index.add(make_wheel(tmp_path, "plain", "1.0", {"plain.py": ""}))
    cli, look = Cli(tmp_path, warm_cache, index), ("--", "ls /usr/lib/*/libyaml-0.so.2")
    assert cli("run", "plain", "--deps").status == 0
    assert cli("shell", "wheelhouse", "--apt", "libyaml-0-2", *look).status == 0
    assert cli("shell", "wheelhouse", *look, env={"BUILDER_APT": "libyaml-0-2"}).status != 0
