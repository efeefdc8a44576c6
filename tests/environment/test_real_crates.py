"""Rust builds with crates from cargo's own default registry."""

import pytest

from tests.support.projects import tiny_sdist

PACKAGE = '[package]\nname = "app"\nversion = "1.0.0"\nedition = "2021"\n'
RUN_IT = "run('cargo run --quiet >said'); files['said'] = open('said').read()"
# What bindgen does to load libclang, without the minute that it takes to compile.
NEEDS_LIBRARIES = """
extern "C" {
    fn dlopen(name: *const u8, flags: i32) -> usize;
}
fn main() {
    pkg_config::probe_library("yaml-0.1").unwrap_or_else(|error| panic!("{error}"));
    let folder = std::env::var("LIBCLANG_PATH").unwrap_or_default();
    let library = unsafe { dlopen(format!("{folder}/libclang.so\\0").as_ptr(), 1) };
    assert!(library != 0, "Unable to find libclang");
}
"""
CALLS_LIBYAML = """
extern "C" {
    fn yaml_get_version_string() -> *const std::ffi::c_char;
}
fn main() {
    print!("{}", unsafe { std::ffi::CStr::from_ptr(yaml_get_version_string()) }.to_string_lossy());
}
"""
KNOWS_ITS_CPU = """
fn main() {
    let is_arm = cfg!(target_arch = "arm");
    println!("cargo:rustc-env=SEEN={is_arm} {}", itoa::Buffer::new().format(usize::BITS));
}
"""
# Its code is for whichever machine cargo made it for, as that of a crate with C in it is.
HELPER = {
    "helper/Cargo.toml": PACKAGE.replace("app", "helper"),
    "helper/build.rs": """fn main() {
        let is_arm = std::env::var("TARGET").unwrap().starts_with("arm");
        println!("cargo:rustc-env=REST={}", if is_arm { "yield" } else { "pause" });
    }""",
    "helper/src/lib.rs": 'pub fn rest() { unsafe { core::arch::asm!(env!("REST")) } }',
}
RESTS = (
    'fn main() { helper::rest(); println!("cargo:rustc-env=SEEN={}", cfg!(target_arch = "arm")); }'
)
PRINTS_IT = 'fn main() { print!(env!("SEEN")); }'


@pytest.fixture
def build(cli, tmp_path):
    """Returns a function that builds a program with a build script, and runs it in the build."""
    cli.write_config("recipes/app.toml", "rust = true")

    def build(script, needs, main, others=()):
        manifest = f"{PACKAGE}[build-dependencies]\n{needs}"
        files = {"Cargo.toml": manifest, "build.rs": script, "src/main.rs": main} | dict(others)
        return cli.run(tiny_sdist(tmp_path, "app", "1.0", build=RUN_IT, files=files))

    return build


def test_a_release_builds_and_works(cli):
    del cli.environment["BUILDER_INDEX_URL"]
    test = "python -c 'from rpds import List; assert list(List([2]).push_front(1)) == [1, 2]'"
    unoptimised = ("--env", "CARGO_PROFILE_RELEASE_OPT_LEVEL=0")

    ran = cli.run(
        *("rpds-py==0.22.3", "--no-extra-index", "--strict", "--test-command", test, *unoptimised)
    )

    assert ran.wheel.name == "rpds_py-0.22.3-cp311-cp311-linux_armv7l.whl"
    assert {"pyo3", "rpds"} < {crate["name"] for crate in ran.record["crates"]}
    (maturin,) = (pin for pin in ran.record["build_requirements"] if pin["name"] == "maturin")
    assert not maturin["record"], "its published wheel should do"


def test_build_scripts_get_the_libraries_that_they_lack(build):
    ran = build(NEEDS_LIBRARIES, 'pkg-config = "=0.3.32"', CALLS_LIBYAML)

    assert ran.member("said") == "0.2.5"
    assert [repair["recipe"]["apt"] for repair in ran.record["repairs"]] == [
        ["libyaml-dev"],
        ["libclang-dev"],
    ]


def test_a_build_script_that_tests_its_own_cpu_finds_the_targets(build):
    ran = build(KNOWS_ITS_CPU, 'itoa = "=1.0.15"', PRINTS_IT)
    assert ran.member("said") == "true 32"


def test_such_a_script_that_links_only_for_the_host_is_built_under_qemu(build):
    ran = build(RESTS, 'helper = { path = "helper" }', PRINTS_IT, HELPER)

    assert ran.member("said") == "true"
    assert [repair["remedy"] for repair in ran.record["repairs"]] == ["every tool emulated"]
    assert not ran.record["host_speed_rust"]
