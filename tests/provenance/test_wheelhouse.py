"""One signed wheelhouse: checked, tampered with, exported and listed."""

import json
import random
import shutil
import subprocess
import tarfile
from contextlib import nullcontext
from functools import partial

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

import builder
from builder.events import ignore
from builder.provenance import statement
from builder.provenance.envelope import Signer, Verifier
from builder.provenance.files import sign_record
from builder.records.archive import Location
from builder.records.folder import WheelFolder
from builder.records.storage import read_record
from builder.reproduce.verify import Checks
from builder.reproduce.verify_folder import verify_folder
from builder.settings import Settings
from builder.util.files import sha256_of
from tests.support.cli import Cli
from tests.support.dists import make_wheel
from tests.support.index import LoopbackIndex
from tests.support.keys import make_keys
from tests.support.projects import tiny_project, tiny_sdist
from tests.wheelhouse.test_locks import write_project

APP, LIB, EXTRA = (f"{name}-1.0-py3-none-any.whl" for name in ("app", "lib", "more"))
DEBS = "debs/Packages"
RECORD = "app-1.0-bookworm-armv7l.record.json"
ENVELOPE = "app-1.0-bookworm-armv7l.intoto.jsonl"
BUILD = """
    files['app.libs/libz.so.1'] = open('/usr/lib/arm-linux-gnueabihf/libz.so.1', 'rb').read()
    tag = 'py3-none-any'
"""
LIB_METADATA = """\
Metadata-Version: 2.4
Name: lib
Version: 1.0
License-Expression: MIT OR Apache-2.0
Requires-Dist: more; extra == "x"
Requires-Dist: absent; extra == "y"
"""
LIB_BILL = {"components": [{"purl": "pkg:cargo/itoa@1.0.0"}, {"purl": "?"}]}


@pytest.fixture(scope="module")
def origin(tmp_path_factory, warm_cache):
    folder = tmp_path_factory.mktemp("origin")
    make_keys(folder)
    requires = ["lib[x]", "absent; sys_platform == 'win32'"]
    files = {"METADATA": LIB_METADATA, "sboms/a.json": json.dumps(LIB_BILL)}
    files = {f"lib-1.0.dist-info/{name}": text for name, text in files.items()} | {"lib.py": ""}
    with LoopbackIndex() as index:
        index.add(make_wheel(folder, "tool", "1.0", {"tool.py": ""}))
        index.add(make_wheel(folder, "more", "1.0", {"more.py": ""}))
        index.add(make_wheel(folder, "lib", "1.0", files))
        options = {"requires": requires, "build_requires": ["tool"], "build": BUILD}
        index.add(tiny_sdist(folder, "app", "1.0", **options))
        cli = Cli(folder, warm_cache, index)
        cli.write_config("recipes/app.toml", 'runtime-apt = ["libffi8"]')
        cli.write_config("recipes/lib.toml", 'runtime-apt = ["libsqlite3-0"]')
        test = "test -f {project}/key.pub -a ! -e {project}/key.pem"
        (folder / "app.txt").write_text("app")
        flags = ["--deps", "--with-debs", "--test-command", test, "--sign-key", "key.pem"]
        ran = cli("run", "-r", "app.txt", *flags)
    assert ran.status == 0, ran.stderr
    return folder


@pytest.fixture
def house(origin, tmp_path):
    shutil.copy(origin / "key.pub", tmp_path)
    return shutil.copytree(origin / "wheelhouse", tmp_path / "wheelhouse")


def statuses(cli, *arguments):
    ran = cli("verify", "--json", *arguments)
    files = json.loads(ran.stdout)["files"]
    assert ran.status == any(not each["passed"] for each in files)
    return {each["file"]: each["status"] for each in files}


def append(path):
    path.write_bytes(path.read_bytes() + b"\n")


def test_an_exported_wheelhouse_is_rebuilt_and_its_signatures_hold(cli, house):
    (house / "stray-1.0-py3-none-any.whl").touch()
    exported = cli("export", "wheelhouse")
    assert "3 wheels" in exported.stderr
    assert "stray-1.0" in exported.stderr
    bill = cli("sbom", "wheelhouse.inputs.tar").stdout
    assert bill == cli("sbom", "wheelhouse").stdout
    with tarfile.open(house.with_name("wheelhouse.inputs.tar")) as tar:
        pins = json.loads((house / RECORD).read_text())["debian_packages"]
        assert {f"files/{pin['sha256']}" for pin in pins} < set(tar.getnames())
    shutil.rmtree(house)
    found = statuses(cli, "wheelhouse.inputs.tar", "--key", "key.pub", "--offline")
    assert found == {APP: "reproduced", LIB: "intact", EXTRA: "intact", DEBS: "intact"}


@pytest.mark.parametrize(
    ("change", "name", "expected"),
    [
        (append, APP, {APP: "altered"}),
        (append, LIB, {LIB: "altered"}),
        (append, RECORD, {APP: "untrusted", RECORD: "untrusted"}),
        (append, "pins.txt", {"pins.txt": "untrusted"}),
        (append, "pylock.toml", dict.fromkeys(["pylock.toml", LIB, EXTRA], "untrusted")),
        ("unlink", ENVELOPE, {APP: "untrusted", ENVELOPE: "missing"}),
        ("unlink", "pins.txt", {"pins.txt": "missing"}),
        (append, DEBS, {DEBS: "untrusted"}),
        ("unlink", RECORD, {APP: "missing", RECORD: "missing"}),
        ("unlink", EXTRA, {EXTRA: "missing"}),
        ("touch", "lib-2.0-py3-none-any.whl", {"lib-2.0-py3-none-any.whl": "unlisted"}),
    ],
)
def test_each_change_to_a_signed_wheelhouse_is_named(cli, house, change, name, expected):
    change(house / name) if callable(change) else getattr(house / name, change)()
    found = statuses(cli, house, "--key", "key.pub", "--no-rebuild")
    assert {name: status for name, status in found.items() if status != "intact"} == expected


def changes(house, chance):
    """Yield the loss of each file, and then some edits, swaps and additions."""
    files = sorted(path for path in house.rglob("*") if path.is_file())
    debs = [path for path in files if path.suffix == ".deb"]
    files = [path for path in files if path not in debs[2:]]

    def edit(path):
        data = bytearray(path.read_bytes())
        data[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
        path.write_bytes(data)

    def swap(one, other):
        data = one.read_bytes()
        one.write_bytes(other.read_bytes())
        other.write_bytes(data)

    def add(path, like):
        path.parent.mkdir(exist_ok=True)
        shutil.copy(like, path)

    yield from (path.unlink for path in files)
    # An envelope's own JSON can change in ways that leave its statement and signature the same.
    yield from (partial(edit, path) for path in files if path != house / "pylock.intoto.jsonl")
    yield from (partial(swap, *chance.sample(files, 2)) for _ in range(10))
    for place in ("", "debs/", "more/", "._"):
        like = chance.choice(files)
        yield partial(add, house / f"{place}new{like.suffix}", like)
    yield partial(shutil.rmtree, house / "debs")
    yield lambda: [path.unlink() for path in (*house.glob("p*"), house / LIB, house / EXTRA)]


def test_the_key_refuses_any_change_to_the_folder(origin, house, tmp_path):
    checks = Checks(Settings(), Verifier(tmp_path / "key.pub"), rebuild=False)

    def passes():
        results = verify_folder(
            Location(house, house, house), checks, lambda _: nullcontext(ignore)
        )
        return not any(each.exit_status for each in results)

    assert passes()
    for change in list(changes(house, random.Random(27))):
        change()
        assert not passes(), change
        shutil.rmtree(house)
        shutil.copytree(origin / "wheelhouse", house)


def test_a_folder_that_the_last_release_signed_still_verifies(cli, origin, house):
    signer, folder = Signer(origin / "key.pem"), WheelFolder(house)
    sign_record(signer, read_record(house / RECORD), house / RECORD)
    lists = {name: sha256_of(house / name) for name in ("pylock.toml", "pins.txt")}
    pinned = {path.name: sha256_of(path) for path in folder.wheels}
    claim = statement.of_wheelhouse(lists, pinned, "bookworm-armv7l")
    (house / "pylock.intoto.jsonl").write_bytes(signer.sign(claim))
    assert set(statuses(cli, house, "--key", "key.pub", "--no-rebuild").values()) == {"intact"}
    for name in ("pins.txt", DEBS):
        (house / name).unlink()
    found = statuses(cli, house, "--key", "key.pub", "--no-rebuild")
    assert (found["pins.txt"], found[DEBS]) == ("missing", "missing")


def test_edited_pins_are_named_with_no_key_and_not_exported(cli, house):
    pins = house / "pins.txt"
    pins.write_text(pins.read_text().replace("\n", "\r\n"), encoding="utf-8-sig")
    assert "pins.txt" not in statuses(cli, house, "--no-rebuild")
    pins.write_text(pins.read_text() + "stranger\n")
    assert statuses(cli, house, "--no-rebuild")["pins.txt"] == "altered"
    assert cli("export", house).status == 1


def test_a_folders_untracked_and_ignored_files_are_not_exported(cli, tmp_path):
    write_project(project := tmp_path / "own", "own", "1", files={".gitignore": "local.py\n"})
    for command in (["init"], ["add", "."]):
        subprocess.run(["git", "-C", project, *command], check=True, capture_output=True)
    for name in ("local.py", "notes.txt"):
        (project / name).write_text(str(tmp_path))
    record = cli.run(project).record_file
    ran = cli("export", record)
    assert (ran.status, "may be private: local.py, notes.txt." in ran.stderr) == (1, True)
    assert not list(tmp_path.rglob("*.inputs.tar"))
    assert cli("export", record, "--include-untracked").status == 0


def test_a_changed_debian_package_is_named(cli, house):
    append(deb := min(house.glob("debs/*.deb")))
    assert statuses(cli, house, "--no-rebuild")[f"debs/{deb.name}"] == "altered"


def test_a_signature_is_checked_before_the_record_is_read(cli, house, tmp_path):
    assert builder.verify(house / RECORD, key=tmp_path / "key.pub", rebuild=False).signed
    make_keys(tmp_path, "other")
    ran = cli("verify", house / RECORD, "--key", "other.pub", "-v")
    assert (ran.status, "Building" in ran.stderr) == (1, False)
    (house / RECORD).write_text("{")
    with pytest.raises(builder.BuilderError, match="other bytes") as caught:
        builder.verify(house / RECORD, key=tmp_path / "key.pub")
    assert caught.value.exit_status == 1


def test_the_export_of_one_record_keeps_its_signature(cli, house):
    cli("export", house / RECORD, "-o", "one.tar")
    ran = cli("verify", "one.tar", "--key", "key.pub", "--no-rebuild")
    assert (ran.status, ran.stdout.split()[:2]) == (0, ["intact:", APP])


def test_the_bill_is_valid_and_says_what_is_shipped_and_what_only_built_it(cli, house):
    text = cli("sbom", house).stdout
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    bill = json.loads(text)
    parts = {each["name"]: each for each in bill["components"]}
    names = {each["bom-ref"]: name for name, each in parts.items()}
    needs = {
        names.get(each["ref"]): {names[ref] for ref in each.get("dependsOn", ())}
        for each in bill["dependencies"]
    }
    assert needs["app"] == {"lib", "libffi8", "zlib1g", "libz.so.1"}
    assert needs["lib"] == {"more", "libsqlite3-0", "itoa"}
    assert parts.keys() == {*needs["app"], *needs["lib"], *needs[None]}
    assert {"app", "python3", "debian"} < needs[None]
    assert (parts["debian"]["type"], parts["debian"]["version"]) == ("operating-system", "12")
    assert {"zlib1g", "python3"} < needs["debian"]
    assert {"name": "aquasecurity:trivy:SrcName", "value": "zlib"} in parts["zlib1g"]["properties"]
    assert "MIT" in json.dumps(parts["libexpat1"]["licenses"])
    inputs = {each["name"] for each in bill["formulation"][0]["components"]}
    assert {"tool", "gcc", "app-1.0.tar.gz"} < inputs - parts.keys()
    assert [bill["metadata"]["component"][key] for key in ("name", "version")] == ["app", "1.0"]
    assert parts["lib"]["purl"] == "pkg:pypi/lib@1.0"
    assert parts["lib"]["hashes"] == [{"alg": "SHA-256", "content": sha256_of(house / LIB)}]
    assert parts["lib"]["licenses"][0]["expression"] == "MIT OR Apache-2.0"
    assert parts["libsqlite3-0"]["version"].startswith("3.")

    one = cli("sbom", house / RECORD).stdout
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(one) is None
    assert json.loads(one)["metadata"]["component"]["purl"] == "pkg:pypi/app@1.0"
    append(house / LIB)
    assert cli("sbom", house).status == 1


def test_a_build_never_sees_the_key_and_an_unsigned_one_leaves_no_signature(cli, tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    for name, text in tiny_project("own", "1.0", build="files['ls'] = str(os.listdir())").items():
        (project / name).write_text(text)
    private, _ = make_keys(project)
    ran = cli.run(project, "--sign-key", private)
    assert "key.pub" in ran.member("ls")
    assert "key.pem" not in ran.member("ls")
    (envelope,) = ran.folder.glob("*.intoto.jsonl")

    assert cli("run", project, "--sign-key", private, "--engine", "none").status == 2
    assert cli.run(project).status == 0
    assert not envelope.exists()
