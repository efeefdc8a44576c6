"""Git repositories as sources."""

import os
import shutil
import signal
import socket
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from builder.cache.store import Cache
from builder.errors import BuildFailure
from builder.index.fetcher import Fetcher
from builder.index.repositories import parse_repository
from builder.settings import Settings
from builder.sources.git import fetch_commit, fetch_recorded_commit
from tests.support.index import Reply, basic
from tests.support.locked import commit, git
from tests.support.projects import tiny_project


@pytest.fixture
def fetch(tmp_path):
    """Gives the checkout of a `git+` URL, and a folder with its files."""

    def fetch(url, cache="cache", **options):
        settings = Settings(cache_dir=tmp_path / cache, **options)
        with Cache(settings.cache_dir) as cache, Fetcher(settings, cache) as fetcher:
            checkout = fetch_commit(parse_repository(url), fetcher, settings)
            with tarfile.open(cache.path_of(checkout.sha256)) as tar:
                tar.extractall(tmp_path / "out")
        return checkout, tmp_path / "out" / checkout.commit

    return fetch


@pytest.fixture
def serve(tmp_path):
    """Gives the HTTP URL of a repository in `tmp_path`."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()

        def serve(folder):
            git(folder, "update-server-info")
            return f"git+http://127.0.0.1:{server.server_port}/{folder.name}/.git"

        yield serve
        server.shutdown()


def test_each_kind_of_revision(fetch, serve, tmp_path):
    first = commit(folder := tmp_path / "a", {"file": "1"})
    git(folder, "tag", "--annotate", "--message=One", "v1")
    second = commit(folder, {"file": "2"})
    for url in (f"git+{folder.as_uri()}", serve(folder)):
        for revision in ("@v1", f"@{first}", f"@{first:.8}"):
            assert fetch(url + revision)[0].commit == first
        assert fetch(url)[0].commit == fetch(f"{url}@main")[0].commit == second
        with pytest.raises(BuildFailure, match="has no branch, tag or commit v9"):
            fetch(f"{url}@v9")
    git(folder, "branch", "v1", second)
    for url in (f"git+{folder.as_uri()}", serve(folder)):
        assert fetch(f"{url}@v1")[0].commit == second
        assert fetch(f"{url}@refs/tags/v1")[0].commit == first
    third = commit(folder, {"file": "3"})
    assert fetch(serve(folder), offline=True)[0].commit == second
    assert fetch(serve(folder))[0].commit == third


def test_submodules_come_at_their_commits_and_no_filter_runs(fetch, tmp_path, monkeypatch):
    commit(tmp_path / "lib", {"lib.c": "pinned"})
    commit(top := tmp_path / "top", {".gitattributes": "* filter=mark export-ignore", "a": "a"})
    git(top, "submodule", "--quiet", "add", "../lib", "vendor/lib")
    (top / "link").symlink_to("a")
    commit(top, {"big": "version https://git-lfs.example/spec/v1\n"})
    commit(tmp_path / "lib", {"lib.c": "later"})
    (tmp_path / "config").write_text(f'[filter "mark"]\nsmudge = touch {tmp_path}/ran\n')
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))

    checkout, files = fetch(f"git+{top.as_uri()}")

    assert (files / "vendor/lib/lib.c").read_text() == "pinned"
    assert (files / "link").is_symlink() and (files / "link").read_text() == "a"
    assert checkout.lfs_files == ("big",) and not (tmp_path / "ran").exists()


def test_a_servers_submodule_cannot_name_a_local_folder(fetch, serve, tmp_path):
    commit(tmp_path / "private", {"secret": ""})
    commit(top := tmp_path / "top", {"a": ""})
    git(top, "submodule", "--quiet", "add", (tmp_path / "private").as_uri())
    commit(top, {})
    with pytest.raises(BuildFailure, match="may not name a local folder"):
        fetch(serve(top))


def test_a_project_that_asks_git_for_its_version_gets_an_answer(fetch, serve, tmp_path):
    commit(folder := tmp_path / "a", {"pyproject.toml": "[tool.setuptools_scm]"})
    git(folder, "tag", "--annotate", "--message=One", "v1.0")
    commit(folder, {"data": ""})
    checkout, files = fetch(f"git+{folder.as_uri()}")
    assert git(files, "describe", "--dirty") == git(folder, "describe")
    for question in ("ls-files", "show -s --format=%ci", "log --format=%H -- pyproject.toml"):
        assert git(files, *question.split()) == git(folder, *question.split())
    git(folder, "gc", "--quiet")
    assert fetch(serve(folder), "another-cache")[0] == checkout


def test_limits_and_a_refused_password(fetch, tmp_path, index):
    commit(folder := tmp_path / "a", {"a": "", "b": ""})
    for limit in ({"max_members": 1}, {"max_download_size": 100}):
        with pytest.raises(BuildFailure) as caught:
            fetch(f"git+{folder.as_uri()}", **limit)
        assert caught.value.cause == "limit"
    index.always("*", Reply(401, {"WWW-Authenticate": 'Basic realm="git"'}))
    with pytest.raises(BuildFailure) as caught:
        fetch(f"git+{index.origin}/a.git".replace("//", "//me:hunter2@"))
    assert index.requests[-1].headers["Authorization"] == basic("me", "hunter2")
    assert caught.value.exit_status == 1 and "hunter2" not in repr(vars(caught.value))


def test_a_subdirectory_is_built_pinned_and_verified_from_an_export(cli, serve, tmp_path):
    build = "files['shared.py'] = open('../shared').read() + os.environ['GREETING']"
    project = {f"py/{name}": text for name, text in tiny_project("tool", "3", build=build).items()}
    pinned = commit(folder := tmp_path / "tool", project | {"shared": "# above, "})
    spec = f"tool @ {serve(folder)}@main#subdirectory=py"
    assert "only a build tells" in cli("run", spec, "--deps", "--dry-run").stdout

    ran = cli.run(spec, "--deps", "--env", "GREETING=hello")

    assert ran.member("shared.py") == "# above, hello"
    assert ran.record["source"]["commit"] == pinned
    assert ran.record["source"]["url"] == f"{serve(folder)}@{pinned}#subdirectory=py"
    assert cli("export", ran.record_file, "-o", "tool.tar").status == 0
    shutil.rmtree(folder)
    assert cli("verify", "tool.tar", "--offline").status == 0


def test_a_password_follows_a_redirect_only_on_its_own_host(fetch, tmp_path, index):
    pinned = commit(folder := tmp_path / "a", {"a": ""})
    git(folder, "update-server-info")
    url = f"git+{index.origin}/old.git".replace("//", "//me:hunter2@")
    asked = []

    class Guarded(SimpleHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.headers["Authorization"])
            if self.path.startswith("/old.git"):
                self.send_response(301)
                self.send_header("Location", self.path.replace("/old.git", "/a/.git"))
            elif asked[-1] != basic("me", "hunter 2'"):
                self.send_response(401)
                self.send_header("WWW-Authenticate", 'Basic realm="git"')
            else:
                return super().do_GET()
            return self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Guarded, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        moved = f"http://{host}/a/.git/info/refs?service=git-upload-pack"
        index.always("*", Reply(301, {"Location": moved}))
        with pytest.raises(BuildFailure):
            fetch(url)
        assert set(asked) == {None}
        assert fetch(f"git+http://me:hunter%202%27@{host}/old.git")[0].commit == pinned
        server.shutdown()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_slow_fetch_ends_with_builder(cli, ending):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(50)  # git itself would give up after 60 seconds
        with cli.start("run", f"a @ git+http://127.0.0.1:{server.getsockname()[1]}/a.git") as run:
            connection, _ = server.accept()
            connection.settimeout(50)
            os.kill(run.pid, ending)
            while connection.recv(1000):
                pass
            connection.close()
        assert run.returncode in (130, -ending)


def test_a_url_needs_no_name(cli, tmp_path):
    project = tiny_project("tool", "3")
    project["pyproject.toml"] += '[project]\nname = "tool"\nversion = "3"\n'
    commit(folder := tmp_path / "python-tool", project)
    assert cli.run(f"git+{folder.as_uri()}", "--deps").wheel.name.startswith("tool-3-")


@pytest.mark.parametrize(
    ("pyproject", "sha256"),
    [
        (
            "[tool.setuptools_scm]",
            "1cc68544f1d274bca477854e4b7b3b845103426f2a116fcca42e87b2ad5e7e0d",
        ),
        (
            "[build-system]\nrequires = ['odd']",
            "f6774d4292e3f3577b8ac468da32bc24128dc4743d8c99ce36cff475de9cbe0d",
        ),
    ],
)
def test_an_archive_that_an_earlier_release_recorded_is_packed_again(tmp_path, pyproject, sha256):
    commit(folder := tmp_path / "a", {"pyproject.toml": pyproject, "a": "1"})
    commit(folder, {"a": "2"})
    settings, repository = Settings(), parse_repository(f"git+{folder.as_uri()}")
    with Cache(tmp_path / "cache") as cache, Fetcher(settings, cache) as fetcher:
        assert fetch_commit(repository, fetcher, settings).sha256 != sha256
        assert fetch_recorded_commit(repository, sha256, fetcher, settings).name == sha256
