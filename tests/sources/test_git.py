"""Git repositories as sources."""

import shutil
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
from builder.sources.git import fetch_commit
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
    assert git(files, "ls-files") == git(folder, "ls-files")
    git(folder, "gc", "--quiet")
    assert fetch(serve(folder), "another-cache")[0] == checkout


def test_limits_and_a_refused_password(fetch, tmp_path, index):
    commit(folder := tmp_path / "a", {"a": "", "b": ""})
    for limit in ({"max_members": 1}, {"max_download_size": 100}):
        with pytest.raises(BuildFailure) as caught:
            fetch(f"git+{folder.as_uri()}", **limit)
        assert caught.value.cause == "limit"
    index.always("*", Reply(403))
    with pytest.raises(BuildFailure) as caught:
        fetch(f"git+{index.origin}/a.git".replace("//", "//me:hunter2@"))
    assert index.requests[0].headers["Authorization"] == basic("me", "hunter2")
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
