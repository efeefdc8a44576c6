"""A target of the user's own, with a second apt source on loopback."""

import functools
import hashlib
import json
import os
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, time
from email.utils import formatdate
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from msgspec.structs import replace

from builder.cache.store import Cache
from builder.errors import BuildFailure
from builder.events import ignore
from builder.index import addresses
from builder.index.fetcher import Fetcher
from builder.pipeline.context import open_context
from builder.records.model import DebianPackage
from builder.sandbox.emulation import host_platform
from builder.sandbox.session import run_tool
from builder.settings import Settings
from builder.targets.debian.apt import Apt
from builder.targets.debian.debs import Debs
from builder.targets.debian.locks import Locks, TargetLock
from builder.targets.definition import AptSource, load_target
from builder.util.trees import put_file
from builder.util.userfiles import shipped_dir

READS_THE_BOARD = "files['board'] = open('/usr/share/board/version').read()"


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def send_head(self):
        del self.headers["If-Modified-Since"]
        return super().send_head()


class Repository:
    def __init__(self, folder, url):
        self.folder = folder
        self.url = url
        self.gpg = ["gpg", "--homedir", folder.parent / "gpg", "--batch", "--quiet"]
        (folder.parent / "gpg").mkdir(mode=0o700)
        # As old as Raspberry Pi OS's: RSA, and certified with SHA-1.
        key = ["--passphrase", "", "--cert-digest-algo", "SHA1", "--allow-weak-key-signatures"]
        key += ["--quick-generate-key", "board@repo.example", "rsa2048"]
        subprocess.run([*self.gpg, *key], check=True)
        self.keyring = subprocess.check_output([*self.gpg, "--export"])

    def publish(self, version):
        """Replace board-support, dropping the old file as Debian does. Gives the new one."""
        control = f"Package: board-support\nVersion: {version}\nArchitecture: all\n"
        control += f"Maintainer: x <x@repo.example>\nDescription: for {self.url}\n"
        tree = self.folder.parent / f"tree-{version}"
        for name, text in {"DEBIAN/control": control, "usr/share/board/version": version}.items():
            (tree / name).parent.mkdir(parents=True, mode=0o755)
            (tree / name).write_text(text)
        (self.folder / "pool").mkdir(parents=True, exist_ok=True)
        for old in self.folder.glob("pool/*"):
            old.unlink()
        deb = self.folder / f"pool/board-support_{version}_all.deb"
        subprocess.run(["dpkg-deb", "-b", tree, deb], check=True, capture_output=True)
        digest = hashlib.sha256(deb.read_bytes()).hexdigest()
        listing = (
            f"{control}Filename: pool/{deb.name}\nSize: {deb.stat().st_size}\nSHA256: {digest}\n"
        )
        suite = self.folder / "dists/board"
        (suite / "main/binary-armhf").mkdir(parents=True, exist_ok=True)
        (suite / "main/binary-armhf/Packages").write_text(listing)
        release = (
            f"Suite: board\nDate: {formatdate(usegmt=True)}\nArchitectures: armhf\n"
            f"Components: main\nSHA256:\n {sha256(listing)} {len(listing)}"
            " main/binary-armhf/Packages\n"
        )
        signed = subprocess.check_output([*self.gpg, "--clearsign"], input=release.encode())
        (suite / "InRelease").write_bytes(signed)
        return deb


@pytest.fixture
def repository(tmp_path_factory, cli):
    folder = tmp_path_factory.mktemp("apt") / "served"
    handler = functools.partial(QuietHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        repository = Repository(folder, f"http://127.0.0.1:{server.server_port}")
        definition = (shipped_dir() / "targets/bookworm-armv7l.toml").read_text()
        definition = definition.replace('packages = ["', 'packages = ["board-support", "')
        definition = definition.replace("[platform]", '[platform]\nhostname = "board"')
        definition += (
            f'[[sources]]\nurl = "{repository.url}"\nsuite = "board"\nkeyring = "key.pgp"\n'
        )
        cli.write_config("targets/board.toml", definition).with_name("key.pgp").write_bytes(
            repository.keyring
        )
        yield repository
        server.shutdown()
    subprocess.run(["gpgconf", "--homedir", folder.parent / "gpg", "--kill", "all"])
    cli("targets", "remove", "board")


def state(cli):
    return next(row for row in cli("targets", "--json").record if row["name"] == "board")["locked"]


def test_the_life_of_a_target(cli, publish, repository, warm_cache):
    first = repository.publish("1")
    kept = first.read_bytes()
    publish("app", build=READS_THE_BOARD)
    build = functools.partial(
        cli.run, "app==1.0", "--target", "board", "--emulate-all", "--rebuild"
    )
    assert state(cli) is None

    with ThreadPoolExecutor(2) as pool:
        one, other = pool.map(lambda _: build(), range(2))
    assert one.member("board") == "1"
    assert one.record["inputs_digest"] == other.record["inputs_digest"]
    old_record = one.record_file.rename(cli.folder / "old.json")

    second = repository.publish("2")
    assert build().member("board") == "1"
    hidden = second.rename(second.with_suffix(".hidden"))
    failed = cli("targets", "update", "board", "--emulate-all")
    assert (failed.status, second.name in failed.stderr) == (3, True)
    assert "--snapshot-mirror" in failed.stderr
    assert build().member("board") == "1"
    hidden.rename(second)
    assert "board-support: 1 -> 2" in cli("targets", "update", "board", "--emulate-all").stdout
    assert build().member("board") == "2"

    assert "removed" in cli("targets", "remove", "board").stdout
    assert state(cli) is None
    digest = hashlib.sha256(kept).hexdigest()
    (warm_cache / "files" / digest[:2] / digest).unlink()
    os.remove(warm_cache / "trees/debs" / digest / "seal")
    gone = cli("verify", old_record, "--emulate-all")
    assert gone.status == 3
    assert "board-support 1" in gone.stderr

    (repository.folder / "then/pool").mkdir(parents=True)
    (repository.folder / "then/pool" / first.name).write_bytes(kept)
    snapshot = ["--snapshot-mirror", f"{repository.url}/then"]
    assert cli("verify", old_record, "--emulate-all", *snapshot).status == 0


def test_an_update_that_is_under_way_neither_blocks_nor_changes_a_build(
    cli, repository, warm_cache
):
    repository.publish("1")
    target = load_target(str(cli.config / "targets/board.toml"))
    settings = Settings(cache_dir=warm_cache)
    with Cache(warm_cache) as cache, ThreadPoolExecutor(1) as pool:
        others = Locks(cache, settings, replace(target, host_speed=False))
        old = others.current(ignore)
        with Locks(cache, settings, replace(target, host_speed=False)).updating(ignore) as new:
            assert pool.submit(others.current, ignore).result(timeout=60) == old != new
        assert others.current(ignore) == new


@pytest.mark.parametrize("fault", [None, "other bytes", "not JSON", "not Debian's"])
def test_a_dropped_package_comes_from_debians_snapshots(repository, monkeypatch, tmp_path, fault):
    deb = repository.publish("1")
    content, service = deb.read_bytes(), repository.folder / "snapshots"
    sha1 = hashlib.sha1(content).hexdigest()
    files = [{"architecture": "arm64", "hash": "0" * 40}, {"architecture": "all", "hash": sha1}]
    listing = "<html>" if fault == "not JSON" else json.dumps({"result": files})
    put_file(service, "mr/binary/board-support/2:1+b1/binfiles", listing)
    put_file(service, f"file/{sha1}", content + b"x" * (fault == "other bytes"))
    monkeypatch.setattr(addresses, "default_mirror", lambda: f"{repository.url}/debian")
    monkeypatch.setattr(addresses, "archived", lambda _: None)
    monkeypatch.setattr(addresses, "snapshot_service", lambda: f"{repository.url}/snapshots")
    source = "own" if fault == "not Debian's" else "debian"
    package = DebianPackage(
        name="board-support",
        version="2:1+b1",
        architecture="all",
        url=f"{repository.url}/{source}/pool/{deb.name}",
        size=len(content),
        sha256=hashlib.sha256(content).hexdigest(),
    )
    with Cache(tmp_path / "own") as cache, Fetcher(Settings(), cache) as fetcher:
        debs = Debs(cache, fetcher, Settings())
        if fault:
            with pytest.raises(BuildFailure, match="hash" if fault == "other bytes" else deb.name):
                debs.fetch(package)
        else:
            assert debs.fetch(package).read_bytes() == content


def test_lists_signed_by_another_key_are_refused(cli, repository):
    repository.publish("1")
    definition = cli.config / "targets/board.toml"
    definition.write_text(definition.read_text().replace('keyring = "key.pgp"', ""))
    ran = cli("targets", "prepare", "board")
    assert ran.status == 3
    assert "keyring" in ran.stderr
    assert state(cli) is None


def test_debian_13s_apt_accepts_a_named_key_that_has_only_sha1_self_signatures(
    repository, warm_cache
):
    repository.publish("1")
    (repository.folder / "key.pgp").write_bytes(repository.keyring)
    (repository.folder / "list").write_text("deb [signed-by=/build/key.pgp] file:/build board main")
    target, settings = load_target("trixie-armv7l"), Settings(cache_dir=warm_cache)
    with open_context(settings, replace(target, platform=host_platform(target.platform))) as ctx:
        today = TargetLock(datetime.combine(date.today(), time()), ())
        roots, packages = (
            ctx.preparer.roots,
            ctx.preparer.locks.for_the_host(today, ["apt", "python3"]),
        )
        apt = Apt(ctx.cache, settings, [AptSource(suite="board", keyring="key.pgp")], "armhf", "")
        with apt._configured(repository.folder) as environment:
            shutil.copy(environment["APT_SEQUOIA_CRYPTO_POLICY"], repository.folder / "policy")
        update = "apt-get -qq --error-on=any -oDir::State=/tmp -oDir::Cache=/tmp update"
        update += " -oDir::Etc::SourceList=/build/list -oAPT::Architecture=armhf"
        script = f"mkdir -p /tmp/lists/partial; {update} 2>&1 | grep -q SHA1 && "
        script += f"APT_SEQUOIA_CRYPTO_POLICY=/build/policy {update}"
        with roots.view(roots.root(packages, None, ignore), repository.folder) as spec:
            assert run_tool(roots.engine, spec, ["sh", "-c", script]) == (0, [])


def test_a_malformed_target_file_harms_only_that_target(cli, publish):
    cli.write_config("targets/broken.toml", "platform = [")
    publish("app")
    assert cli.run("app==1.0").status == 0
    assert "broken.toml" in cli("targets").stderr
    assert cli("run", "app==1.0", "--target", "broken").status == 2


def test_a_suite_that_has_left_the_mirror_is_taken_from_the_archive(
    cli, repository, monkeypatch, tmp_path
):
    repository.publish("1")
    monkeypatch.setattr(addresses, "default_mirror", lambda: f"{repository.url}/current")
    monkeypatch.setattr(addresses, "archived", lambda url: url.replace("/current", ""))
    source = AptSource(suite="board", keyring=str(cli.config / "targets/key.pgp"))
    with Cache(tmp_path / "own") as cache:
        (package,) = Apt(cache, Settings(), [source], "armhf", "now").lock(["board-support"])
    assert package.url.startswith(f"{repository.url}/pool/")


def test_only_the_default_mirror_has_an_archive(monkeypatch):
    monkeypatch.setattr(addresses, "default_mirror", lambda: "http://deb.os.example/os")
    assert (
        addresses.archived("http://deb.os.example/os/pool/a")
        == "http://archive.os.example/os/pool/a"
    )
    assert addresses.archived("http://own.example/os") is None
