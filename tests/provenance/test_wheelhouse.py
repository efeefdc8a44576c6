"""One signed wheelhouse: checked, tampered with, exported and listed."""

import json
import shutil
import tarfile

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

import builder
from builder.util.files import sha256_of
from tests.support.cli import Cli
from tests.support.dists import make_wheel
from tests.support.index import LoopbackIndex
from tests.support.keys import make_keys
from tests.support.projects import tiny_project, tiny_sdist

APP, LIB, EXTRA = (f"{name}-1.0-py3-none-any.whl" for name in ("app", "lib", "more"))
DEBS = "debs/Packages"
RECORD = "app-1.0-bookworm-armv7l.record.json"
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
    (house / "stray-1.0-py3-none-any.whl").unlink()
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
        (append, RECORD, {APP: "untrusted"}),
        (append, "pins.txt", dict.fromkeys(["pylock.toml", LIB, EXTRA], "untrusted")),
        ("unlink", "app-1.0-bookworm-armv7l.intoto.jsonl", {APP: "untrusted"}),
        (lambda path: path.write_text("other"), "pins.txt", {"pins.txt": "untrusted"}),
        (append, DEBS, {DEBS: "untrusted"}),
        ("unlink", RECORD, {APP: "missing"}),
        ("unlink", EXTRA, {EXTRA: "missing"}),
        ("touch", "lib-2.0-py3-none-any.whl", {"lib-2.0-py3-none-any.whl": "unlisted"}),
    ],
)
def test_each_change_to_a_signed_wheelhouse_is_named(cli, house, change, name, expected):
    change(house / name) if callable(change) else getattr(house / name, change)()
    found = statuses(cli, house, "--key", "key.pub", "--no-rebuild")
    assert {name: status for name, status in found.items() if status != "intact"} == expected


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
    shipped = {name for name, each in parts.items() if each["scope"] == "required"}
    assert shipped == {*needs["app"], *needs["lib"], *needs[None]}
    assert {"app", "python3"} < needs[None]
    assert {"tool", "gcc", "app-1.0.tar.gz"} < parts.keys() - shipped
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
