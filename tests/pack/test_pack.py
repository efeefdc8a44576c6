"""`builder pack`, checked with dpkg, tar and the target's own Python."""

import json
import os
import shutil
import subprocess
import tarfile
from types import SimpleNamespace

import pytest

from builder.environment.runtime import board_root
from builder.events import ignore
from builder.pack.policy import description
from builder.pipeline.context import open_context
from builder.provenance.envelope import Verifier, read_claim
from builder.sandbox.guest_view import guest_view
from builder.sandbox.protocol import Mount
from builder.sandbox.session import run_tool
from builder.settings import Settings
from builder.util.files import sha256_of
from builder.util.trees import link_tree, make_folder
from tests.support.cli import Cli
from tests.support.dists import make_wheel
from tests.support.index import LoopbackIndex
from tests.support.keys import make_keys

CODE = "import lib, sys\ndef main(): print({word!r}, lib.VALUE, sys.prefix, *sys.argv[1:])\n"
UNIT = "[Service]\nExecStart=/opt/my-app/bin/greet\n[Install]\nWantedBy=multi-user.target\n"
LICENCE = "Copyright (C) 2007 Free Software Foundation\r\n * Copyright (c) 2024  Ada\r\n"


def make_wheelhouse(cli, name, word, *flags, more=None):
    files = {"my_app/__init__.py": CODE.format(word=word)} | (more or {})
    scripts = {"console_scripts": {"greet": "my_app:main"}}
    app = make_wheel(cli.folder / word, "My.App", "1.0rc1", files, ["lib"], entry_points=scripts)
    return cli("run", app, "--deps", "-w", name, *flags)


@pytest.fixture(scope="module")
def made(tmp_path_factory, warm_cache):
    """A folder with the wheelhouses `first` and, a minute later, `hotfix`."""
    folder = tmp_path_factory.mktemp("made")
    with LoopbackIndex() as index:
        tool = {"console_scripts": {"tool": "lib:main"}}
        index.add(make_wheel(folder, "lib", "1", {"lib.py": "VALUE = 42"}, entry_points=tool))
        cli = Cli(folder, warm_cache, index)
        dropped = {"my_app/dropped/__init__.py": "", "My_App-1.0rc1.dist-info/LICENSE": LICENCE}
        assert make_wheelhouse(cli, "first", "hello", more=dropped).status == 0
        assert make_wheelhouse(cli, "hotfix", "fixed").status == 0
    for name, seconds in (("first", 1_700_000_000), ("hotfix", 1_700_000_060)):
        os.utime(folder / name / "pylock.toml", (seconds, seconds))
    return folder


@pytest.fixture
def pack(cli, made):
    for name in ("first", "hotfix"):
        shutil.copytree(made / name, cli.folder / name)

    def pack(*arguments, status=0, **options):
        ran = cli("pack", *arguments, **options)
        assert ran.status == status, ran.stderr
        return ran

    return pack


@pytest.fixture
def on_the_target(warm_cache):
    """Runs a command in a root of the target that has `folder` at /opt."""

    def run(folder, *command):
        with open_context(Settings(cache_dir=warm_cache)) as ctx, ctx.cache.scratch("a") as scratch:
            root = board_root(ctx.preparer, [], ignore)
            link_tree(root.path, copy := make_folder(scratch / "root"))
            make_folder(copy / "opt")
            own = make_folder(scratch / "guest")
            spec = guest_view(copy, root.platform, own, mounts=[Mount(folder, "/opt")])
            status, lines = run_tool(ctx.preparer.engine, spec, command)
        assert status == 0, lines
        return "\n".join(lines)

    return run


def output(*command):
    return subprocess.check_output(command, text=True).strip()


def members(path):
    with tarfile.open(path) as tar:
        return {m.name: tar.extractfile(m).read() for m in tar if m.isfile()}


def test_dpkg_installs_upgrades_rolls_back_and_removes(pack, tmp_path, on_the_target):
    (tmp_path / "my-app.service").write_text(UNIT, encoding="utf-16", newline="\r\n")
    for name in ("first", "hotfix"):
        pack(name, "--unit", "my-app.service")
    first, hotfix = sorted(tmp_path.glob("*.deb"))
    assert first.name == "my-app_1.0~rc1-20231114221320_armhf.deb"
    assert output("dpkg-deb", "-f", first, "Depends") == "libc6 (>= 2.36), python3.11"

    (board := tmp_path / "board").mkdir()
    (board / "var/lib/dpkg/updates").mkdir(parents=True)

    def dpkg(*arguments):
        force = "--force-architecture,depends,script-chrootless,not-root,bad-path"
        command = ["dpkg", f"--root={board}", "--log=/dev/null", force, *arguments]
        return subprocess.check_output(command, text=True, stderr=subprocess.STDOUT)

    def greeting():
        return on_the_target(board / "opt", os.readlink(board / "usr/bin/greet"))

    dpkg("-i", first)
    assert greeting() == "hello 42 /opt/my-app"
    assert (os.listdir(board / "usr/bin"), dpkg("--verify")) == (["greet"], "")
    assert (board / "usr/lib/systemd/system/my-app.service").read_bytes() == UNIT.encode()
    assert (board / "etc/systemd/system/multi-user.target.wants/my-app.service").is_symlink()
    notices = (board / "usr/share/doc/my-app/copyright").read_text()
    assert notices.endswith("1.0rc1:\n  Copyright (c) 2024 Ada\n")
    bill = json.loads((board / "opt/my-app/sbom.cdx.json").read_text())
    assert "lib" in {component["name"] for component in bill["components"]}

    (dropped,) = board.glob("opt/my-app/lib/*/site-packages/my_app/dropped")
    (dropped / "__pycache__/written_on_the_board.pyc").touch()
    assert "downgrading" not in dpkg("-i", hotfix)
    assert (greeting(), dropped.exists()) == ("fixed 42 /opt/my-app", False)
    assert "downgrading" in dpkg("-i", first)
    assert greeting() == "hello 42 /opt/my-app"
    dpkg("--purge", "my-app")
    assert not [path for path in board.rglob("*") if path.name.startswith(("my-app", "greet"))]


def test_a_venv_runs_at_its_prefix_and_notices_an_edit(pack, tmp_path, on_the_target):
    said = pack("first", "--format=venv", "--prefix=/opt/pi/app/", "--command=greet 'a b'").stdout
    (archive,) = tmp_path.glob("*.tar.gz")
    assert f"tar -xf ./{archive.name} -C /opt/pi" in said
    (tmp_path / "opt/pi").mkdir(parents=True)
    output("tar", "-xf", archive, "-C", tmp_path / "opt/pi")
    files = members(archive)
    assert "app/lib/python3.11/site-packages/__pycache__/lib.cpython-311.pyc" in files
    assert not [name for name, data in files.items() if b"/venv" in data or "customize" in name]

    (tmp_path / "opt/pi/app/lib/python3.11/site-packages/lib.py").write_text("VALUE = 43")
    said = on_the_target(tmp_path / "opt", "/opt/pi/app/bin/my-app", "c")
    assert said == "hello 43 /opt/pi/app a b c"


def test_an_edit_changes_only_the_last_layer_of_an_image(pack, tmp_path):
    for name in ("first", "hotfix"):
        pack(name, "--format", "docker", "-o", f"{name}.tar")
    first, hotfix = (members(tmp_path / f"{name}.tar") for name in ("first", "hotfix"))
    changed = {name for name in first | hotfix if first.get(name) != hotfix.get(name)}
    assert {name.partition("/")[0] for name in changed} == {"application"}
    assert "dependencies/lib/python3.11/site-packages/lib.py" in first
    assert b"Package: python3.11\n" in first["debs/Packages"]
    assert first["Dockerfile"].endswith(b'ENTRYPOINT ["/opt/my-app/bin/greet"]\n')


@pytest.mark.parametrize(("form", "flags"), [("deb", ["--revision=2"]), ("venv", [])])
def test_a_copy_of_the_folder_gives_the_same_bytes(pack, tmp_path, form, flags):
    shutil.copytree(tmp_path / "first", tmp_path / "copy", copy_function=shutil.copyfile)
    pack("first", "--format", form, *flags, "-o", "a")
    pack("copy", "--format", form, *flags, "-o", "b", umask=0o077, env={"TZ": "Asia/Tokyo"})
    assert sha256_of(tmp_path / "a") == sha256_of(tmp_path / "b")


def test_a_signature_covers_the_file_and_goes_when_it_no_longer_does(pack, tmp_path):
    private, public = make_keys(tmp_path)
    deb, envelope = tmp_path / "a.deb", tmp_path / "a.deb.intoto.jsonl"
    pack("first", "-o", deb, "--key", public, status=1)
    pack("first", "-o", deb, "--sign-key", private)
    Verifier(public).check(envelope, {deb: sha256_of(deb)})
    assert read_claim(envelope).files == {"a.deb": sha256_of(deb)}
    pack("hotfix", "-o", deb)
    assert not envelope.exists()


def test_a_list_of_requirements_needs_a_name_and_a_version(pack, cli, index, tmp_path):
    for name in ("one", "two"):
        scripts = {"console_scripts": {name: f"{name}:main"}}
        code = {f"{name}.py": "def main(): pass"}
        index.add(make_wheel(tmp_path, name, "3", code, entry_points=scripts))
    cli("run", "one", "two", "--deps")
    assert "Give --name and --version." in pack("wheelhouse", status=2).stderr
    assert "two_3-1_armhf.deb" in pack("wheelhouse", "--name=two", "--revision=1").stdout
    named = ("wheelhouse", "--name=bash", "--version=1")
    assert "--command" in pack(*named, "--format=docker", status=2).stderr
    assert "Debian has a package named bash" in pack(*named, "--command=one", "-o", "x").stderr
    assert "./usr/bin/one -> /opt/bash/bin/one" in output("dpkg-deb", "-c", tmp_path / "x")


def test_an_unsound_folder_is_refused(pack, cli, index, made, tmp_path):
    (tmp_path / "first/lib-1-py3-none-any.whl").write_bytes(b"other bytes")
    assert "lib-1-py3-none-any.whl has other bytes" in pack("first", status=1).stderr
    (tmp_path / "hotfix/pylock.toml").unlink()
    assert "--deps" in pack("hotfix", status=2).stderr
    index.add(made / "lib-1-py3-none-any.whl")
    assert make_wheelhouse(cli, "failed", "hello", "--test-command", "false").status == 1
    assert "test" in pack("failed", status=1).stderr
    assert not list(tmp_path.glob("*.deb"))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--prefix /opt/a", "--prefix would have no effect with --format deb"),
        ("--format venv --prefix ../app", "not a full path"),
        ("--name My_App", "cannot name a package"),
        ("--version latest", "not a version"),
        ("--revision 1-2", "not a revision"),
        ("--command gret", "Did you mean greet?"),
        ("--unit wrong.service", "runs /opt/my-app/bin/gone"),
        ("-o app.tar", "not a name for --format deb"),
        ("-o wrong.service", "is there already"),
        ("--format venv -o wrong.service", "is there already"),
    ],
)
def test_a_slip_is_named_and_writes_nothing(pack, tmp_path, flags, words):
    (unit := tmp_path / "wrong.service").write_text(text := UNIT.replace("greet", "gone"))
    assert words in pack("first", *flags.split(), status=2).stderr
    assert sorted(os.listdir(tmp_path)) == ["first", "hotfix", unit.name]
    assert unit.read_text() == text


@pytest.mark.parametrize(
    ("summary", "synopsis"),
    [
        ("A tool for boards.", "tool for boards"),
        ("Demo is the tool for boards", "tool for boards"),
        ("demo: an island's clock", "island's clock"),
        ("Demonstrates things", "Demonstrates things"),
        ("demo", "Python application"),
        ("word " * 30, "word " * 14 + "word..."),
    ],
)
def test_a_summary_becomes_a_synopsis_as_debian_writes_it(summary, synopsis):
    first, *others = description(SimpleNamespace(name="demo"), summary).split("\n")
    assert (first, max(map(len, others)) <= 80) == (synopsis, True)
