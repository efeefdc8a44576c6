"""Crates that no lock file gives by checksum: those from git, and those that must be chosen."""

import hashlib
import json

import pytest

from builder.environment.rust.project import crates_needed
from builder.environment.rust.versions import allows
from tests.environment.test_rust import source_with
from tests.sources.test_git import serve  # noqa: F401
from tests.support.dists import make_sdist
from tests.support.index import Reply
from tests.support.locked import commit


@pytest.mark.parametrize(
    ("requirement", "allowed", "refused"),
    [
        ("1.2.3", "1.2.3 1.9.0+build", "1.2.2 2.0.0 1.3.0-rc.1"),
        ("0.2", "0.2.0 0.2.9", "0.3.0"),
        ("^0.0.3", "0.0.3", "0.0.4"),
        ("0", "0.0.1 0.9.0", "1.0.0"),
        ("~1.2", "1.2.9", "1.3.0"),
        ("~1", "1.9.0", "2.0.0"),
        ("1.*", "1.0.0 1.9.0", "2.0.0"),
        ("*", "0.0.0 9.0.0", "1.0.0-a nonsense"),
        ("= 1.2", "1.2.5", "1.3.0"),
        (">1.2, <=1.4", "1.3.0 1.4.9", "1.2.9 1.5.0"),
        ("1.0.0-rc.2", "1.0.0-rc.10 1.0.0 1.1.0", "1.0.0-rc.1 1.1.0-rc.3"),
        ("nonsense", "", "1.0.0"),
    ],
)
def test_requirements_follow_cargos_rules(requirement, allowed, refused):
    versions = f"{allowed} {refused}".split()
    assert [each for each in versions if allows(requirement, each)] == allowed.split()


def package(name, version="1.0.0", tables=""):
    return f'[package]\nname = "{name}"\nversion = "{version}"\nedition = "2021"\n{tables}\n'


def locked(name, source=None, needs=()):
    text = f'[[package]]\nname = "{name}"\nversion = "1.0.0"\ndependencies = {json.dumps(needs)}\n'
    return text + (f'source = "{source}"\n' if source else "")


def test_a_git_crate_of_a_member_that_the_sdist_lacks_is_not_needed(tmp_path):
    lock = locked("app") + locked("gone", needs=["far"])
    lock += locked("far", f"git+https://git.example/far#{'1' * 40}")
    source = source_with(tmp_path, {"Cargo.toml": package("app"), "Cargo.lock": lock})
    assert crates_needed(source, source).from_git == []
    source_with(source, {"Cargo.toml": package("gone")})
    assert [crate.name for crate in crates_needed(source, source).from_git] == ["far"]


def test_a_backend_that_calls_cargo_gets_git_crates_and_those_that_its_lock_lacks(
    cli,
    index,
    publish,
    serve,  # noqa: F811
    tmp_path,
):
    lines = {}
    for name, version, tables, entry in (
        ("adder", "1.0.0", "", {}),
        (
            "adder",
            "1.1.0",
            '[dependencies]\ninner = {version = "1", optional = true}\n'
            '[features]\nx = ["dep:inner"]',
            {
                "deps": [{"name": "inner", "req": "^1", "optional": True}],
                "features2": {"x": ["dep:inner"]},
            },
        ),
        ("adder", "1.2.0", "", {"yanked": True}),
        ("adder", "1.3.0", "", {"rust_version": "1.999"}),
        ("inner", "1.0.0", "", {}),
    ):
        files = {"Cargo.toml": package(name, version, tables), "src/lib.rs": ""}
        data = make_sdist(tmp_path / "crates", name, version, files).read_bytes()
        index.always(f"/dl/{name}/{version}/download", Reply(body=data))
        line = {"name": name, "vers": version, "cksum": hashlib.sha256(data).hexdigest(), **entry}
        lines.setdefault(name, []).append(json.dumps(line))
    for name, texts in lines.items():
        index.always(f"/registry/{name[:2]}/{name[2:4]}/{name}", Reply(body="\n".join(texts)))
    index.always("/registry/config.json", Reply(body=json.dumps({"dl": f"{index.origin}/dl"})))

    far = {
        "Cargo.toml": '[workspace]\nmembers = ["crates/*"]\n[workspace.package]\nversion = "1.0.0"',
        "crates/far/Cargo.toml": '[package]\nname = "far"\nversion.workspace = true\n'
        '[dependencies]\nnear = {path = "../near"}',
        "crates/far/src/lib.rs": 'pub const TEXT: &str = include_str!("../../../text");',
        "crates/near/Cargo.toml": package("near"),
        "crates/near/src/lib.rs": "",
        "text": "from afar",
    }
    pinned, url = commit(tmp_path / "far", far), serve(tmp_path / "far")
    origin = f"{url}?branch=main#{pinned}"
    needs = (
        f'far = {{git = "{url[4:]}", branch = "main"}}\nadder = {{version = "1", features = ["x"]}}'
    )
    files = {
        "Cargo.toml": package("app", tables=f"[dependencies]\n{needs}"),
        "Cargo.lock": "version = 3\n"
        + (locked("app", needs=["far"]) + locked("far", origin, ["near"]) + locked("near", origin)),
        "src/lib.rs": 'const _: () = assert!(far::TEXT.len() == "from afar".len());',
    }
    publish(
        "app", files=files, build="run('cargo check'); files['lock'] = open('Cargo.lock').read()"
    )

    cli.write_config("recipes/app.toml", "rust = true")

    ran = cli.run("app==1.0", "--crate-index", f"{index.origin}/registry/")

    assert 'name = "adder"\nversion = "1.1.0"' in ran.member("lock")
    crates = {crate["name"]: crate for crate in ran.record["crates"]}
    assert crates.keys() == {"adder", "inner", "far", "near"}
    assert crates["far"]["url"] == f"{url}@{pinned}"
    assert cli("verify", ran.record_file, "--offline").status == 0
