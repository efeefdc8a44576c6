"""What of a project folder reaches a build."""

import subprocess
import tarfile

import pytest

from builder.sources.folder import pack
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


def packed_files(folder, tmp_path):
    (tmp_path / "out").mkdir()
    notes = pack(folder, tmp_path / "out/tar", [])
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
    folder = write(tmp_path / "app", {"setup.py": "import setuptools_scm"})
    track(folder, "setup.py")
    with (folder / ".git/config").open("a") as file:
        file.write(f'[remote "a"]\n\turl = https://me:{SECRET}@git.example/a\n')
        file.write(f"[http]\n\textraheader = AUTHORIZATION: {SECRET}\n")
    assert ".git/config" in packed_files(folder, tmp_path)[0]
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
    assert ran.record["recipe"]["config_settings"]["feed"] == "https://feed.example/"
    assert SECRET not in ran.stdout + ran.record_file.read_text() + ran.log_file.read_text()
    exported = cli("export", ran.record_file, "-o", "inputs.tar")
    assert "git ignores: web/" in exported.stderr
    assert f"KEY={SECRET}".encode() not in (cli.folder / "inputs.tar").read_bytes()


def test_a_folder_keeps_its_repairs_through_an_edit(cli):
    folder = write(cli.folder / "app", tiny_project("app", "1.0", build="run('m4 --version')"))
    assert cli.run("./app").record["repairs"]
    write(folder, {"new.py": ""})
    assert sum("Using a sandbox" in line for line in cli.run("./app").log) == 1
