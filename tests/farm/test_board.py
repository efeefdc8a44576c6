"""What Chromium finds on a project's page is installed, and imported in the target's Debian root.

The root has the packages of the page's apt line. With `--emulated-pip`, the page's commands are run
there as they stand. That takes minutes, so otherwise this machine's pip runs the pip lines, told
the board's platform.
"""

import shlex

import pytest
from playwright.sync_api import expect

from builder.environment import runtime
from builder.events import ignore
from builder.pipeline.context import open_context
from builder.sandbox.protocol import Command, Mount
from builder.sandbox.watch import limits_for
from builder.settings import Settings
from builder.targets.definition import load_target
from tests.support.dists import make_wheel
from tests.support.farm import install
from tests.support.projects import c_module, extension_sdist, tiny_sdist

LINKED = {"includes": "#include <yaml.h>", "expression": "*yaml_get_version_string()"}
UNLOADABLE = "files['broken.py'] = 'import _broken'; files.update(compile_extension('_broken'))"


def import_on_the_board(commands, module, target, cache, site, *, verbatim):
    """Follow the commands, and return the exit status of importing the module."""
    _, apt, _, *pip_lines = map(shlex.split, commands.splitlines())
    packages = apt[apt.index("-y") + 1 :]
    site.mkdir()
    if verbatim:
        # The root is read-only, and has what apt would install.
        script = f"sudo() {{ :; }}\n{commands}\nvenv/bin/python -c 'import {module}'"
        argv = ["sh", "-ec", f"PATH=/usr/bin\n{script}"]
    else:
        packages.remove("python3-venv")
        machine, series = target.platform.machine, target.platform.python_series
        board = ["--python-version", series, "--platform", f"linux_{machine}"]
        for _, _, *arguments in pip_lines:
            done = install("pip", site.as_uri(), site, *board, *arguments)
            assert done.returncode == 0, done.stderr
        argv = ["python3", "-c", f"import {module}"]
    with open_context(settings := Settings(cache_dir=cache), target) as ctx:
        root = ctx.preparer.runtime_root(packages, ignore)
        with runtime.install([], root, ctx.preparer.roots, settings) as system:
            piped = runtime.Piped(print, limits_for(settings))
            mounts = [Mount(site, "/build", writable=True)]
            return system.run(Command(argv, "/build"), piped, mounts, network=verbatim)


@pytest.mark.parametrize("target", ["bookworm-armv7l", "bookworm-armv6l"])
def test_a_page_has_commands_only_if_they_work(
    farm, index, warm_cache, browser, tmp_path, target, pytestconfig
):
    farm.environment["BUILDER_CACHE_DIR"] = str(warm_cache)
    index.add(extension_sdist(tmp_path, "linked", "1", flags="-lyaml", **LINKED))
    index.add(tiny_sdist(tmp_path, "failing", "1", build="raise SystemExit(1)"))
    source = {"_broken.c": c_module("_broken", includes="int absent(void);", expression="absent()")}
    index.add(tiny_sdist(tmp_path, "broken", "1", build=UNLOADABLE, files=source))
    index.add(tiny_sdist(tmp_path, "yanked", "1"), yanked="It eats files.")
    index.add(make_wheel(tmp_path, "middle", "1", {"middle.py": "import _linked"}, ["linked"]))
    users = {f"uses-{name}": name for name in ("middle", "failing", "broken", "yanked", "absent")}
    for user, name in users.items():
        module = {f"uses_{name}.py": f"import {name}"}
        index.add(make_wheel(tmp_path, user.replace("-", "_"), "1", module, [name]))

    def work():
        farm.start("worker", "--drain", "--slots", 1, "--target", target, real=True).finish()

    def card(project):
        page.goto(f"{url}/project/{project}/")
        return page.locator("details[open]")

    farm.run("add", "failing", "broken", "--target", target)
    farm.run("watch", *users, "--target", target)
    work()
    url, page = farm.serve(), browser.new_page()
    for name, words in (
        ("middle", "linked 1 not asked for"),
        ("failing", "failing 1 build-error"),
        ("broken", "broken 1 bad-wheel"),
        ("yanked", "yanked"),
        ("absent", "absent"),
    ):
        expect(card(f"uses-{name}").locator(".needs, .notice")).to_contain_text(words)
        expect(page.locator("details[open] .command")).to_have_count(0)
    card("uses-broken").get_by_role("link", name="broken 1").click()
    expect(page.locator(".failure")).to_contain_text("undefined symbol: absent")

    advice = shlex.split(card("uses-middle").locator(".advice").inner_text())
    farm.run(*advice[2:], "--apt", "libyaml-dev")
    work()
    commands = card("uses-middle").locator(".command").inner_text()
    assert "python3-venv libyaml-0-2\n" in commands
    arguments = load_target(target), warm_cache, tmp_path / "site"
    verbatim = pytestconfig.option.emulated_pip
    assert import_on_the_board(commands, "uses_middle", *arguments, verbatim=verbatim) == 0
    assert farm.status()["files"] == 1

    farm.run("withdraw", "linked", "--reason", "It leaks.")
    expect(card("uses-middle").locator(".needs")).to_contain_text("It leaks.")
    expect(page.locator("details[open] .command")).to_have_count(0)
