"""Layouts and faults that Debian's repository format allows for, in a signed source."""

import gzip
import hashlib
import subprocess
from email.utils import formatdate

import pytest

from builder.cache.store import Cache
from builder.errors import BuildFailure
from builder.index.fetcher import Fetcher
from builder.records.model import DebianPackage
from builder.settings import Settings
from builder.targets.debian.apt import Apt
from builder.targets.debian.contents import Contents
from builder.targets.debian.debs import Debs
from builder.targets.debian.indexes import present_name
from builder.targets.definition import AptSource
from builder.util.files import sha256_of, walk
from tests.support.index import Reply

STANZA = "Package: libz-dev\nVersion: 1\nArchitecture: armhf\nFilename: pool/z.deb\nSize: 9\n"
HASHED = f"{STANZA}SHA256: {'a' * 64}\n"
PACKAGES = "main/binary-armhf/Packages"


@pytest.fixture(scope="module")
def gpg(tmp_path_factory):
    home = tmp_path_factory.mktemp("gpg")
    command = ["gpg", "--homedir", home, "--batch", "--quiet"]
    key = ["--passphrase", "", "--quick-generate-key", "board@repo.example", "ed25519"]
    subprocess.run([*command, *key], check=True)
    yield lambda option, data=b"": subprocess.check_output([*command, option], input=data)
    subprocess.run(["gpgconf", "--homedir", home, "--kill", "all"])


@pytest.fixture
def cache(tmp_path):
    with Cache(tmp_path / "cache") as cache:
        yield cache


@pytest.fixture
def apt_for(tmp_path, index, gpg, cache):
    def serve(files, suite="board", user=""):
        files = {name: text.encode() for name, text in files.items()}
        files |= {f"{name}.gz": gzip.compress(data) for name, data in files.items()}
        release = f"Date: {formatdate(usegmt=True)}\nArchitectures: armhf\nSHA256:\n"
        for name, data in files.items():
            release += f" {hashlib.sha256(data).hexdigest()} {len(data)} {name}\n"
        folder = suite if suite.endswith("/") else f"dists/{suite}/"
        for name, data in (files | {"InRelease": gpg("--clearsign", release.encode())}).items():
            index.always(f"/{folder}{name}", Reply(body=data))
        (tmp_path / "key.gpg").write_bytes(gpg("--export"))
        url = index.origin.replace("//", f"//{user}")
        source = AptSource(url=url, suite=suite, keyring=str(tmp_path / "key.gpg"))
        return Apt(cache, Settings(retries=0), [source], "armhf", "now")

    return serve


@pytest.mark.parametrize(
    ("suite", "folder", "gap"), [("board", "main/", "\t\t"), ("board", "", " "), ("flat/", "", " ")]
)
def test_contents_in_each_place_and_with_either_padding(apt_for, suite, folder, gap):
    apt = apt_for({f"{folder}Contents-armhf": f"usr/lib/libz.so{gap}libs/libz-dev\n"}, suite)
    (found,) = Contents(apt.contents(), "arm-linux-gnueabihf").providers("library", "z")
    assert (found.package, found.path) == ("libz-dev", "usr/lib/libz.so")


def test_the_present_name_of_another_suites_package(apt_for):
    replaces = {"libz1t64": "libz1", "qml-state": "a (<< 2), libstate6", "libicu76": "libicu72"}
    stanzas = (
        f"{HASHED.replace('libz-dev', new)}Replaces: {old}\n" for new, old in replaces.items()
    )
    listed = apt_for({PACKAGES: "\n".join([HASHED, *stanzas])}).replaces()
    found = [present_name(old, listed) for old in ("libz-dev", "libz1", "libstate6", "libicu72")]
    assert found == ["libz-dev", "libz1t64", "qml-state", None]


def test_a_package_without_a_sha256_is_not_left_out_of_the_lock(apt_for):
    weak = STANZA.replace("libz-dev", "libz1") + f"SHA512: {'a' * 128}\n"
    apt = apt_for({PACKAGES: f"{HASHED}Depends: libz1\n\n{weak}"})
    with pytest.raises(BuildFailure, match="without a SHA256"):
        apt.lock(["libz-dev"])


def test_a_password_stays_out_of_the_cache(apt_for, cache, index):
    (package,) = apt_for({PACKAGES: HASHED}, user="me:s3cret@").lock(["libz-dev"])
    assert package.url == f"{index.origin}/pool/z.deb"
    for entry in walk(cache.folder):
        if entry.is_file():
            with open(entry, "rb") as file:
                assert b"s3cret" not in file.read(), entry.path


def package_at(url, sha256):
    return DebianPackage(
        name="libz1", version="1", architecture="all", size=1, url=url, sha256=sha256
    )


def test_a_security_update_comes_from_the_mirror_of_the_security_archive(index, cache):
    index.always("/debian-security/pool/updates/z.deb", Reply(body="deb"))
    package = package_at(
        f"{index.origin}/gone/pool/updates/z.deb", hashlib.sha256(b"deb").hexdigest()
    )
    settings = Settings(debian_mirror=f"{index.origin}/debian/")
    with Fetcher(settings, cache) as fetcher:
        assert Debs(cache, fetcher, settings).fetch(package).read_text() == "deb"


def test_a_package_that_breaks_off_between_two_files_is_refused(tmp_path, cache):
    (tmp_path / "tree/DEBIAN").mkdir(parents=True, mode=0o755)
    (tmp_path / "tree/DEBIAN/control").write_text("Package: z1\nVersion: 1\nArchitecture: all\n")
    for number in range(400):
        (tmp_path / f"tree/{number}").touch()
    deb = tmp_path / "z.deb"
    subprocess.run(
        ["dpkg-deb", "-Znone", "-b", tmp_path / "tree", deb], check=True, capture_output=True
    )
    deb.write_bytes(deb.read_bytes()[: -100 * 512])
    with Fetcher(Settings(), cache) as fetcher, pytest.raises(BuildFailure, match="be unpacked"):
        Debs(cache, fetcher, Settings()).unpacked(
            [package_at(deb.as_uri(), sha256_of(deb))], "", print
        )
