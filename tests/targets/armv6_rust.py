"""Rust on the ARMv6 targets. Only `scripts/test-armv6-rust` runs these."""

from tests.targets.test_armv6 import SIX, on_an_arm1176  # noqa: F401

MANIFEST = '[package]\nname = "program"\nversion = "1.0.0"\nedition = "2021"\n'
PROGRAM = """
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::{collections::HashMap, hint::black_box, panic, sync::Mutex, thread};

fn main() {
    let (sum, names) = (AtomicU64::new(1 << 40), Mutex::new(HashMap::new()));
    thread::scope(|scope| {
        for number in 1..=4u64 {
            let (sum, names) = (&sum, &names);
            scope.spawn(move || {
                sum.fetch_add(number, SeqCst);
                names.lock().unwrap().insert(number, format!("{:.2}", number as f64 / 8.0));
            });
        }
    });
    let unwinds = panic::catch_unwind(|| 1 / black_box(0)).is_err();
    println!("{} {} {unwinds}", sum.load(SeqCst) / black_box(7), names.lock().unwrap()[&2]);
}
"""
BUILD = """
assert "RUSTC_BOOTSTRAP" not in os.environ
run("CARGO_PROFILE_RELEASE_LTO=true cargo install --quiet --path . --root .")
files["program"] = open("bin/program", "rb").read()
tag = f"py3-none-linux_{os.uname().machine}"
"""
RUN_IT = "import os; os.execl('program', 'program')"


def test_a_program_runs_on_an_arm1176(cli, publish, on_an_arm1176):  # noqa: F811
    publish("rusty", build=BUILD, files={"Cargo.toml": MANIFEST, "src/main.rs": PROGRAM})
    cli.write_config("recipes/rusty.toml", "rust = true")

    ran = cli.run("rusty==1.0", *SIX, "--strict")

    assert ran.wheel.name == "rusty-1.0-py3-none-linux_armv6l.whl"
    assert on_an_arm1176(ran, RUN_IT) == (0, f"{(2**40 + 10) // 7} 0.25 true")
    assert cli("verify", ran.record_file, "--offline").status == 0
    assert on_an_arm1176(cli.run("rusty==1.0"), RUN_IT)[0] != 0


def test_a_real_release_runs_on_an_arm1176(cli, on_an_arm1176):  # noqa: F811
    del cli.environment["BUILDER_INDEX_URL"]
    ran = cli.run("rpds-py==0.30.0", *SIX, "--no-extra-index", "--strict")
    code = "from rpds import HashTrieSet; print(len(HashTrieSet(range(999)).remove(5)))"
    assert ran.wheel.stem.endswith("armv6l")
    assert on_an_arm1176(ran, code) == (0, "998")
