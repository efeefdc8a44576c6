"""Rust builds, from a sparse registry on loopback that holds the crates of orjson's sdist."""

import hashlib
import io
import json
import re
import tarfile
import tomllib

import pytest

from builder.environment.rust.project import CratesNeeded, crates_needed, uses_rust
from builder.environment.rust.registry import download_url, registry_url
from builder.errors import BuildFailure, Cause
from builder.records.model import Crate
from builder.settings import Settings
from tests.support.dists import make_sdist
from tests.support.index import Reply
from tests.support.real import real_file

REGISTRY = "registry+https://github.com/rust-lang/crates.io-index"
NEEDS = {
    "libc": [],
    "once_cell": [],
    "target-lexicon": [],
    "pyo3-build-config": ["once_cell", "target-lexicon"],
    "pyo3-ffi": ["libc", "pyo3-build-config"],
}
CARGO_TOML = """\
[package]
name = "rusty"
version = "1.0.0"
edition = "2021"
[lib]
crate-type = ["cdylib"]
[dependencies]
pyo3-ffi = { version = "0.23.0-dev", features = ["extension-module"] }
[build-dependencies]
pyo3-build-config = { version = "0.23.0-dev", features = ["resolve-config"] }
"""
# orjson chooses its fast paths by these two.
BUILD_RS = """\
fn main() {
    assert!(cfg!(any(target_arch = "arm", target_arch = "aarch64")));
    assert_eq!(pyo3_build_config::get().pointer_width, Some(usize::BITS));
}
"""
LIB_RS = """\
use pyo3_ffi::*;
// Holds only if PyO3 was configured by the target's Python.
const _: () = assert!(std::mem::size_of::<PyObject>() == 2 * std::mem::size_of::<usize>());
static mut MODULE: PyModuleDef = PyModuleDef {
    m_base: PyModuleDef_HEAD_INIT,
    m_name: c"rusty".as_ptr(),
    ..unsafe { std::mem::zeroed() }
};
#[no_mangle]
pub unsafe extern "C" fn PyInit_rusty() -> *mut PyObject {
    PyModuleDef_Init(std::ptr::addr_of_mut!(MODULE))
}
"""
PROJECT = '[project]\nname = "rusty"\nversion = "1.0.0"\n'
BACKENDS = {
    "maturin": (
        ["maturin==1.17.1"],
        '[build-system]\nrequires = ["maturin"]\nbuild-backend = "maturin"\n',
    ),
    "setuptools-rust": (
        ["setuptools==75.6.0", "setuptools-rust==1.10.2", "semantic-version==2.10.0"],
        '[build-system]\nrequires = ["setuptools-rust"]\nbuild-backend = "setuptools.build_meta"\n'
        "[tool.setuptools]\npackages = []\n"
        '[[tool.setuptools-rust.ext-modules]]\ntarget = "rusty"\nbinding = "NoBinding"\n',
    ),
}


@pytest.fixture(scope="session")
def crates(warm_cache, tmp_path_factory):
    """Version and .crate file, by name."""
    sdist = real_file(warm_cache, "orjson==3.10.12", tmp_path_factory.mktemp("orjson"), sdist=True)
    files = {name: {} for name in NEEDS}
    with tarfile.open(sdist) as tar:
        for member in tar:
            match = re.match(r".*?/include/(?:cargo|pyo3)/(.+?)(?:-[\d.]+)?/([^.].*)", member.name)
            if match and match[1] in NEEDS and member.isreg():
                files[match[1]][match[2]] = tar.extractfile(member).read()
    return {name: packed(name, members) for name, members in files.items()}


def packed(name, members):
    members["Cargo.toml"] = members["Cargo.toml"].replace(b'path = "../pyo3-build-config", ', b"")
    version = tomllib.loads(members["Cargo.toml"].decode())["package"]["version"]
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for path, content in members.items():
            info = tarfile.TarInfo(f"{name}-{version}/{path}")
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return version, buffer.getvalue()


@pytest.fixture
def rusty(index, crates, mirror, tmp_path, cli):
    """Publishes a PyO3 project, and fills the registry."""
    template = f"{index.origin}/dl/{{prefix}}/{{crate}}/{{version}}"
    index.always("/registry/config.json", Reply(body=json.dumps({"dl": template})))
    cli.environment["BUILDER_CRATE_INDEX"] = f"sparse+{index.origin}/registry/"
    lock = 'version = 3\n[[package]]\nname = "rusty"\nversion = "1.0.0"\n'
    lock += 'dependencies = ["pyo3-build-config", "pyo3-ffi"]\n'
    for name, (version, content) in crates.items():
        index.always(f"/dl/{name[:2]}/{name[2:4]}/{name}/{version}", Reply(body=content))
        lock += f'[[package]]\nname = "{name}"\nversion = "{version}"\nsource = "{REGISTRY}"\n'
        lock += f'checksum = "{hashlib.sha256(content).hexdigest()}"\n'
        lock += f"dependencies = {json.dumps(NEEDS[name])}\n"

    def rusty(backend="maturin", change=lambda lock: lock):
        wheels, pyproject = BACKENDS[backend]
        mirror(*wheels)
        files = {
            "pyproject.toml": PROJECT + pyproject,
            "Cargo.toml": CARGO_TOML,
            "build.rs": BUILD_RS,
            "src/lib.rs": LIB_RS,
        }
        if text := change(lock):
            files["Cargo.lock"] = text
        index.add(make_sdist(tmp_path, "rusty", "1.0.0", files))

    return rusty


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_pyo3_project_builds_offline_and_verifies(cli, rusty, index, backend):
    rusty(backend)
    ran = cli.run("rusty==1.0.0")

    assert ran.wheel.name == "rusty-1.0.0-cp311-cp311-linux_armv7l.whl"
    assert ran.record["warnings"] == ran.record["repairs"] == []
    assert {crate["name"] for crate in ran.record["crates"]} == set(NEEDS)
    assert any(package["name"].startswith("rustc") for package in ran.record["debian_packages"])
    if backend == "maturin":
        index.always("*", Reply(500))
        assert cli("export", ran.record_file, "-o", "all.tar").status == 0
        with tarfile.open(cli.folder / "all.tar") as tar:
            assert {f"files/{crate['sha256']}" for crate in ran.record["crates"]} < {
                *tar.getnames()
            }
        assert cli("verify", ran.record_file, "--offline").status == 0


def test_a_64_bit_target_is_configured_as_in_a_native_build(
    cli, rusty, index, warm_cache, tmp_path
):
    rusty()
    index.add(real_file(warm_cache, "maturin==1.17.1", tmp_path, target="trixie-aarch64"))
    ran = cli.run("rusty==1.0.0", "--target", "trixie-aarch64", "--no-repair", "--strict")
    assert ran.wheel.name == "rusty-1.0.0-cp313-cp313-linux_aarch64.whl"


def test_a_wrong_checksum(cli, rusty):
    rusty(change=lambda lock: re.sub('checksum = "....', 'checksum = "0000', lock))
    assert cli.run("rusty==1.0.0").cause == "hash-mismatch"


def test_a_registry_that_is_down(cli, rusty, index):
    rusty()
    index.always("/down/*", Reply(503))
    ran = cli.run("rusty==1.0.0", "--crate-index", f"{index.origin}/down/", "--retries", "0")
    assert (ran.cause, ran.status) == ("index-unavailable", 3)


def source_with(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


GIT_LOCK = '[[package]]\nname = "far"\nversion = "1.0.0"\nsource = "git+https://git.example/far#1"'


@pytest.mark.parametrize(
    ("lock", "cause", "words"),
    [
        (GIT_LOCK.replace("https", "ssh"), Cause.NETWORK, "git.example/far"),
        ("package = 1", Cause.BAD_SDIST, "Cargo.lock"),
        (
            f'[[package]]\nname = "../x"\nversion = "1"\nsource = "{REGISTRY}"\n'
            f'checksum = "{"0" * 64}"',
            Cause.BAD_SDIST,
            "name",
        ),
    ],
)
def test_locks_that_cannot_be_served(tmp_path, lock, cause, words):
    with pytest.raises(BuildFailure, match=words) as caught:
        crates_needed(source_with(tmp_path, {"Cargo.lock": lock, "Cargo.toml": ""}), tmp_path)
    assert caught.value.cause is cause


def test_an_sdist_that_carries_its_crates_needs_none(tmp_path):
    configuration = '[source.crates-io]\nreplace-with = "own"\n[source.own]\ndirectory = "vendor"'
    files = {
        "rust/Cargo.lock": GIT_LOCK,
        "rust/Cargo.toml": "",
        ".cargo/config.toml": configuration,
    }
    assert crates_needed(source_with(tmp_path, files), tmp_path) == CratesNeeded()


def test_of_two_locks_maturins_own_is_read(tmp_path):
    files = {"core/Cargo.lock": GIT_LOCK, "bindings/python/Cargo.lock": ""}
    files["pyproject.toml"] = '[tool.maturin]\nmanifest-path = "bindings/python/Cargo.toml"'
    assert crates_needed(source_with(tmp_path, files), tmp_path) == CratesNeeded()


def test_a_mention_alone_brings_no_toolchain(tmp_path):
    assert not uses_rust(source_with(tmp_path, {"pyproject.toml": "# maturin"}), [])
    assert uses_rust(source_with(tmp_path, {"src/Cargo.toml": ""}), [])


@pytest.mark.parametrize(
    ("template", "name", "path"),
    [
        ("https://c.example/dl", "serde", "dl/serde/1.0.0/download"),
        ("https://c.example/{prefix}/{crate}", "a", "1/a"),
        ("https://c.example/{prefix}/{crate}", "Syn", "3/S/Syn"),
        ("https://c.example/{lowerprefix}/{sha256-checksum}", "MyCrate", f"my/cr/{'0' * 64}"),
    ],
)
def test_download_urls_follow_the_registrys_template(template, name, path):
    crate = Crate(name=name, version="1.0.0", sha256="0" * 64)
    assert download_url(template, crate) == f"https://c.example/{path}"


def test_the_users_cargo_mirror_is_taken(tmp_path, monkeypatch):
    configuration = (
        '[source.crates-io]\nreplace-with = "near"\n'
        '[registries.near]\nindex = "sparse+https://mirror.example/index/"'
    )
    monkeypatch.setenv("CARGO_HOME", str(source_with(tmp_path, {"config.toml": configuration})))
    assert registry_url(Settings(), root=None) == "https://mirror.example/index/"
