"""--system-package, with real packages of Debian 12 that are small."""

import json
import tarfile
import tomllib

import pytest

from builder.targets.debian.python_modules import read_system_modules
from builder.targets.definition import load_target
from builder.util.trees import put_file
from tests.wheelhouse.test_locks import write_project
from tests.wheelhouse.test_tree import wheels

# Jinja2 3.1.2 requires MarkupSafe>=2.0, and Debian's 2.1.2 is compiled. Its extra needs Babel.
JINJA = ("--system-package", "python3-jinja2")
WHERE = "python -c 'import jinja2; print(jinja2.__file__)'"
DEBIANS = "/usr/lib/python3/dist-packages/jinja2/__init__.py\n"


def test_debians_distributions_count_as_present_from_the_dry_run_to_the_packed_file(cli, shelf):
    shelf.wheel("app", "1", "import jinja2", requires=["Jinja2[i18n]>=3", "markupsafe"])
    for name in ("jinja2", "markupsafe", "babel"):
        shelf.wheel(name, "9")

    dry = cli.run("app", "--deps", "--dry-run", *JINJA)
    actions = {row["package"]: row["action"] for row in dry.records}
    assert actions == {"app": "take", "babel": "take", "jinja2": "use", "markupsafe": "use"}

    ran = cli("run", "app", "--deps", *JINJA, "--test-command", WHERE)
    assert (ran.status, wheels(ran.folder)) == (0, ["app-1", "babel-9"]), ran.stderr
    assert (ran.folder / "test-bookworm-armv7l.log").read_text().endswith(DEBIANS)
    for words in ("apt install python3-jinja2\n", " --system-site-packages ", "--force-reinstall"):
        assert words in ran.stdout
    lock = (ran.folder / "pylock.toml").read_text()
    table = tomllib.loads(lock)["tool"]["builder"]
    assert table["apt"] == ["python3-jinja2"]
    assert table["system-distributions"] == [
        {"name": "jinja2", "version": "3.1.2", "package": "python3-jinja2"},
        {"name": "markupsafe", "version": "2.1.2", "package": "python3-markupsafe"},
    ]

    # From here on, the lock stands for the flag.
    assert cli("run", "-r", "wheelhouse/pylock.toml", "--deps", "-w", "again").status == 0
    assert (cli.folder / "again/pylock.toml").read_text() == lock
    assert cli("verify", "again").status == 0
    assert cli("shell", "again", "--", WHERE).stdout == DEBIANS
    packed = cli("pack", "again", "--format=venv", "-o", "app.tar")
    assert "apt install python3.11 python3-jinja2" in packed.stdout
    with tarfile.open(cli.folder / "app.tar") as tar:
        assert b"include-system-site-packages = true" in tar.extractfile("app/pyvenv.cfg").read()
        bill = json.load(tar.extractfile("app/sbom.cdx.json"))
    assert "python3-jinja2" in {component["name"] for component in bill["components"]}


def test_a_version_that_debians_packages_rule_out_is_avoided_or_refused(cli, shelf):
    shelf.wheel("markupsafe", "1")
    shelf.wheel("markupsafe", "3")
    shelf.wheel("app", "1")
    shelf.wheel("app", "2", requires=["markupsafe<2"])

    def dry_run(*words):
        return cli.run(*words, "--deps", "--dry-run")

    assert [(row["package"], row["version"]) for row in dry_run("app", *JINJA).records] == [
        ("app", "1")
    ]
    refused = dry_run("app==2", *JINJA)
    assert refused.status == 1
    assert (
        "markupsafe 1 would shadow Debian's markupsafe 2.1.2 (python3-markupsafe), "
        "and break python3-jinja2: it requires markupsafe>=2.0."
    ) in refused.stderr
    assert "app 2 requires markupsafe<2" in refused.stderr
    hidden = dry_run("markupsafe==3", *JINJA, "--system-package", "python3-markupsafe")
    assert (hidden.status, "whose compiled modules" in hidden.stderr) == (1, True)


@pytest.mark.parametrize("is_harmless", [True, False])
def test_debians_modules_are_imported_where_a_wheel_shadows_what_they_use(cli, shelf, is_harmless):
    code = "class Markup(str): pass\nescape = soft_str = str" if is_harmless else ""
    shelf.wheel("markupsafe", "3", code)
    ran = cli("run", "markupsafe==3", "--deps", *JINJA)
    assert ran.status == (not is_harmless), ran.stderr
    broken = "would shadow Debian's python3-markupsafe, and break python3-jinja2: import jinja2"
    assert (broken in ran.stderr) is not is_harmless


def test_a_module_that_debian_has_names_the_flag_and_then_needs_no_requirement(cli, shelf):
    shelf.wheel("gui", "1", "import gi")
    ran = cli("run", "gui", "--deps")
    assert (ran.status, "add --system-package python3-gi." in ran.stderr) == (1, True)

    build = f"files['app.py'] = 'import jinja2  # {cli.folder}'"
    write_project(cli.folder / "app", "app", "1", build=build)
    assert "add --system-package python3-jinja2." in cli("run", "./app").stderr
    ran = cli("run", "./app", *JINJA)
    assert (ran.status, "sudo apt install python3-jinja2" in ran.stdout) == (0, True)
    assert cli("shell", "wheelhouse", *JINJA, "--", WHERE).stdout == DEBIANS

    late = cli("run", "./app", *JINJA, "--test-command", "python -c 'import apt_pkg'")
    assert "add --system-package python3-apt." in late.stderr


def test_a_package_that_the_target_lacks_is_named(cli):
    ran = cli("run", "app", "--deps", "--dry-run", "--system-package", "python3-no-such")
    assert (ran.status, "--system-package: Unable to locate" in ran.stderr) == (2, True)


def test_a_package_that_is_compiled_for_another_holds_it_to_its_major_version(tmp_path):
    """Debian says so by a virtual package. OpenCV's has no metadata that could."""
    folder = "/usr/lib/python3/dist-packages"
    packages = {
        "python3-opencv": ("Depends: python3-numpy-abi9, libc6:any (>= 2)", "cv2.abi3.so"),
        "python3-numpy": ("Provides: python3-numpy-abi9 (= 1)", "numpy-1.24.2.egg-info"),
        "python3-unrelated": ("Depends: python3-numpy", "unrelated.py"),
    }
    status = ""
    for name, (relation, file) in packages.items():
        status += f"Package: {name}\nStatus: install ok installed\n{relation}\n\n"
        put_file(tmp_path, f"var/lib/dpkg/info/{name}:armhf.list", f"{folder}/{file}\n")
        put_file(tmp_path, f"{folder}/{file}", "Name: numpy\nVersion: 1.24.2\n")
    put_file(tmp_path, "var/lib/dpkg/status", status)

    system = read_system_modules(tmp_path, ["python3-opencv"])

    (limit,) = system.limits(load_target("bookworm-armv7l").platform)
    assert (str(limit.requirement), limit.package.name) == ("numpy<2,>=1.24.2", "python3-opencv")
    assert system.modules == {"cv2"}
