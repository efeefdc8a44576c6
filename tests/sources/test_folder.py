"""What of a project folder reaches a build."""

import os
import shutil
import subprocess
import tarfile

import pytest

from builder.settings import Settings
from builder.sources.folder import pack
from builder.sources.history import asks_git
from tests.support.locked import commit, git
from tests.support.projects import tiny_project

SECRET = "hunter2"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def track(folder, *names):
    for arguments in (["init", "-q"], ["add", "--force", *names]):
        subprocess.run(["git", *arguments], cwd=folder, check=True)


def packed_files(folder, tmp_path, **settings):
    shutil.rmtree(tmp_path / "out", ignore_errors=True)
    (tmp_path / "out").mkdir()
    notes = pack(folder, tmp_path / "out/tar", Settings(**settings))
    with tarfile.open(tmp_path / "out/tar") as tar:
        return {each.name.removeprefix("project/") for each in tar if each.isfile()}, notes


def test_tracked_sources_stay_and_what_a_build_left_goes(tmp_path):
    tracked = ["setup.py", "build/lib/kept.c", "wheelhouse/kept.py"]
    kept = [*tracked, "build/library/a.c", "dist/app.js"]
    left = ["build/lib/old.py", "build/lib.linux-x86_64/a.so", "dist/a.whl", ".venv/pyvenv.cfg"]
    folder = write(tmp_path / "app", dict.fromkeys([*kept, *left], ""))
    track(folder, *tracked)
    assert packed_files(folder, tmp_path)[0] == set(kept)


@pytest.mark.parametrize("in_git", [True, False])
def test_only_ignored_secrets_are_left_out(tmp_path, in_git):
    secrets = {".env": "", "conf/.env.local": "", "tls.pem": "-----BEGIN PRIVATE KEY-----"}
    kept = {"setup.py": "", "web/app.js": "", "ca.pem": "-----BEGIN CERTIFICATE-----"}
    kept |= {"tests/sample.key": "", ".gitignore": ".env*\n*.pem\nweb/\n"}
    folder = write(tmp_path / "app", secrets | kept)
    if in_git:
        track(folder, "setup.py")

    files, notes = packed_files(folder, tmp_path)

    assert files == set(kept)
    assert (set(notes.secrets), notes.ignored) == (set(secrets), ["ca.pem", "web/"])


def test_a_repository_that_gives_the_version_loses_its_passwords(tmp_path):
    commit(folder := tmp_path / "app", {"setup.py": "import setuptools_scm"})
    with (folder / ".git/config").open("a") as file:
        file.write(f'[remote "a"]\n\turl = https://me:{SECRET}@git.example/a\n')
        file.write(f"[http]\n\textraheader = AUTHORIZATION: {SECRET}\n")
    assert ".git/HEAD" in packed_files(folder, tmp_path)[0]
    assert SECRET.encode() not in (tmp_path / "out/tar").read_bytes()


def test_no_secret_reaches_an_output_and_export_names_what_git_ignores(cli):
    files = {".env": f"KEY={SECRET}", "web/app.js": "generated", ".gitignore": ".env\nweb"}
    build = f"""
        print(config_settings)
        assert len(config_settings["feed"].split(":")[-1].partition("@")[0]) == {len(SECRET)}
        files["app.js"] = open("web/app.js").read()
    """
    write(cli.folder / "app", tiny_project("app", "1.0", build=build, files=files))
    url = f"https://me:{SECRET}@feed.example/"
    recipe = f"environment = {{FEED = '{url}'}}\nconfig-settings = {{other = ['{url}']}}"
    cli.write_config("recipes/app.toml", recipe)

    ran = cli.run("./app", "-C", f"feed={url}")

    assert ran.member("app.js") == "generated"
    assert "secrets that git ignores: .env" in ran.stderr
    assert ran.record["recipe"]["config_settings"]["feed"].startswith("secret:")
    assert SECRET not in ran.stdout + ran.record_file.read_text() + ran.log_file.read_text()
    exported = cli("export", ran.record_file, "-o", "inputs.tar")
    assert exported.status == 1 and "web/" in exported.stderr
    assert cli("export", ran.record_file, "-o", "inputs.tar", "--include-untracked").status == 0
    assert f"KEY={SECRET}".encode() not in (cli.folder / "inputs.tar").read_bytes()


def test_a_folder_keeps_its_repairs_through_an_edit(cli):
    folder = write(cli.folder / "app", tiny_project("app", "1.0", build="run('m4 --version')"))
    assert cli.run("./app").record["repairs"]
    write(folder, {"new.py": ""})
    assert sum("Using a sandbox" in line for line in cli.run("./app").log) == 1


def unpacked(folder, tmp_path):
    """The folder in which the build would start, and what packing noticed."""
    _, notes = packed_files(folder, tmp_path)
    with tarfile.open(tmp_path / "out/tar") as tar:
        tar.extractall(tmp_path / "out")
    for each in (tmp_path / "out").rglob("*"):
        each.chmod(each.stat().st_mode | 0o700 * each.is_dir())
    return tmp_path / "out/project" / (notes.subdirectory or ""), notes


def test_what_git_does_not_track_is_named_and_a_clean_checkout_gives_its_commit(tmp_path):
    first = commit(
        folder := tmp_path / "app", {"setup.py": "", "pkg/a.py": "", ".gitignore": "gen"}
    )
    assert packed_files(folder, tmp_path)[1].commit == first
    before = (tmp_path / "out/tar").read_bytes()
    git(folder, "commit", "--allow-empty", "--message=Nothing")
    assert packed_files(folder, tmp_path)[1].commit == git(folder, "rev-parse", "HEAD")
    assert (tmp_path / "out/tar").read_bytes() == before

    write(folder, {"pkg/a.py": "changed"})
    assert packed_files(folder, tmp_path)[1].commit is None
    write(folder, {"pkg/a.py": "", "id_ed25519": "", "pkg/new/a": "", "pkg/new/b": "", "gen": ""})
    notes = packed_files(folder, tmp_path)[1]
    assert (notes.commit, notes.untracked) == (None, ["id_ed25519", "pkg/new/"])
    shutil.rmtree(folder / ".git")
    assert packed_files(folder, tmp_path)[1].untracked == ["id_ed25519"]


DYNAMIC = '[project]\ndynamic = ["version"]\n[build-system]\nrequires = '


@pytest.mark.parametrize(
    ("files", "asks"),
    [
        ({"pyproject.toml": DYNAMIC + '["hatchling", "never-heard-of>=1"]'}, True),
        ({"pyproject.toml": DYNAMIC + '["hatchling>=1", "Cython"]'}, False),
        ({"pyproject.toml": DYNAMIC + "[]", "backend.py": "run(['git', 'describe'])"}, True),
        ({"pyproject.toml": '[project]\nversion = "1"\n[build-system]\nrequires = ["odd"]'}, False),
        ({"pyproject.toml": "[tool.poetry-dynamic-versioning]\nenable = true"}, True),
        ({"setup.py": "setup(version='0.0.0', setup_requires=['odd'])"}, True),
        ({"setup.py": "setup(version='1.2', setup_requires=['odd'])"}, False),
        ({"setup.py": "setup(version=get())", "a/_version.py": "popen('git describe')"}, True),
        ({"setup.py": "setup(version=get(), url='https://git.example/a.git')"}, False),
        ({"pyproject.toml": "build-system = 1"}, False),
    ],
)
def test_which_projects_get_a_history(files, asks):
    assert asks_git(files, files.__getitem__) == asks


@pytest.mark.parametrize("kind", ["plain", "member", "linked", "shallow", "staged", "changed"])
def test_git_answers_in_the_copy_as_it_does_in_the_checkout(tmp_path, kind):
    inner = "libs/a/" * (kind == "member")
    commit(top := tmp_path / "top", {f"{inner}pyproject.toml": DYNAMIC + '["odd"]', "old": ""})
    commit(top, {"other/file": "1"})
    git(top, "tag", "--annotate", "--message=One", "v1.0")
    commit(top, {"other/file": "2"})
    if kind == "linked":
        git(top, "worktree", "add", "--quiet", "-b", "side", top := tmp_path / "side")
    elif kind == "shallow":
        git(tmp_path, "clone", "--quiet", "--depth=2", top.as_uri(), top := tmp_path / "clone")
    elif kind == "staged":
        git(write(top, {"new.py": "new"}), "add", "new.py")
    elif kind == "changed":
        write(top, {"old": "changed"})
    elif kind == "member":
        write(top, {"other/private": SECRET})

    copy, _ = unpacked(top / inner, tmp_path)

    for question in (
        "describe --dirty --long",
        "show -s --format=%ci",
        "rev-list --count HEAD",
        "log --format=%H -- :/old",
        "ls-files",
    ):
        words = question.split()
        assert git(copy, *words) == git(top / inner, *words)
    assert git(copy, "branch", "--show-current") == git(top, "branch", "--show-current")
    assert SECRET.encode() not in (tmp_path / "out/tar").read_bytes()


@pytest.mark.parametrize("wheel_dir", [".", "pkg", "out/wheels"])
def test_only_our_own_outputs_are_left_out_of_a_wheel_folder(cli, wheel_dir):
    build = "files['pkg/code.py'] = open('pkg/code.py').read()"
    theirs = {"pkg/code.py": "# mine", "pkg/notes.log": "", "pkg/pins.txt": ""}
    app = write(cli.folder / "app", tiny_project("app", "1.0", build=build, files=theirs))
    more = ("--deps", "--test-command", "test -f {project}/pkg/code.py") * (wheel_dir == "pkg")
    first, second = (cli.run(app, "-w", app / wheel_dir, *more) for _ in range(2))
    assert (first.status, second.status) == (0, 0), first.stderr
    assert first.record["source"] == second.record["source"]
    files, _ = packed_files(app, cli.folder, wheel_dir=app / wheel_dir)
    assert files == {*theirs, "backend.py", "pyproject.toml"}


def test_a_path_that_is_not_utf_8_builds(cli):
    odd = os.fsdecode(b"caf\xe9")
    files = {".gitignore": "*.tmp", f"{odd}.tmp": "", f"{odd}.txt": ""}
    track(
        app := write(cli.folder / odd / odd, tiny_project("app", "1.0", files=files)), ".gitignore"
    )
    ran = cli.run(app, "--deps")
    assert ran.wheel.exists() and ran.record["source"]["ignored"] == ["caf\ufffd.tmp"]
