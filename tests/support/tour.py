"""Runs every command once, in one folder, and keeps all that they print and serve."""

import re
from urllib.parse import urldefrag, urljoin

import click
import httpx

from builder.cli import cli as top
from builder.settings import DEFAULT_TARGET
from tests.support.cli import Cli
from tests.support.farm import Farm
from tests.support.keys import make_keys

RECORD = f"wheelhouse/app-1.0-{DEFAULT_TARGET}.record.json"
LOG = f"wheelhouse/app-1.0-{DEFAULT_TARGET}.log"
_UNLINKED = ("/metrics", "/healthz", "/project/app/json", f"/{DEFAULT_TARGET}/simple/")


def commands(command=top, path=("builder",)):
    """Yield the words that name each command, and the command."""
    yield path, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), (*path, name))


class Tour:
    """The index must have the sdists of `app` 1.0, which builds, and of `broken`, which fails.

    `variables` are for every command. `outputs` has what each printed, and `pages` a farm's bytes.
    """

    def __init__(self, folder, cache, index, variables=None):
        self.folder = folder
        self.cli = Cli(folder, cache, index)
        self.cli.environment |= variables or {}
        self.outputs = {}
        self.pages = {}
        self.key, self.public_key = make_keys(folder)

    def __call__(self, *arguments, status=0):
        ran = self.cli(*arguments)
        self.outputs[" ".join(map(str, ("builder", *arguments)))] = ran.stdout + ran.stderr
        assert status in (ran.status, None), f"{arguments}\n{ran.stdout}{ran.stderr}"
        return ran

    @property
    def commands_left_out(self):
        named = (" ".join(path) for path, _ in commands())
        return [name for name in named if not any(ran.startswith(name) for ran in self.outputs)]

    def wheelhouse(self, *arguments):
        """Make a wheelhouse from these arguments of `run`, and use it in every way."""
        self("run", *arguments, "--deps", "--dry-run")
        self("run", *arguments, "--deps", "--sign-key", self.key, "--log", "all.log", "-v")
        self("run", "broken", "--no-repair", "-w", "failed", "--json", status=1)
        self("verify", RECORD, "-v", "--json")
        # This fails if the folder has files of the user's, which are not signed.
        self("verify", "wheelhouse", "--no-rebuild", "--key", self.public_key, status=None)
        self("export", "wheelhouse")
        self("sbom", "wheelhouse")
        self("tree", "wheelhouse", "--json")
        self("diff", "wheelhouse", "wheelhouse/pylock.toml", "--json")
        self("pack", "wheelhouse", "--name=app", "--sign-key", self.key, "-o", "packed/")
        self("pack", "wheelhouse", "--name=app", "--format=venv", "-o", "packed/")
        self("log", LOG, "--json")
        self("replay", LOG, "-w", "replayed", "--json")
        self("shell", "wheelhouse", "--", "true")

    def upkeep(self, cache):
        """Run the commands that look after a machine. Those that remove things get `cache`."""
        self("doctor", "--json", status=None)
        self("targets", "detect")
        self("targets", "prepare", "--no-cross-compiler")
        for words in ("list", "update", "remove trixie-aarch64"):
            self("targets", *words.split(), "--cache-dir", cache)
        self("cache", "prune", "--all", "--cache-dir", cache)

    def farm(self, *job_flags, once_exported=lambda: None):
        """Run a farm in `farm/farm`, read its pages, and export it to `site`."""
        with Farm(self.folder / "farm") as farm:
            del farm.environment["BUILDER_NO_INDEX"]
            farm.environment |= self.cli.environment

            def run(*words):
                self.outputs[" ".join(map(str, ("builder farm", *words)))] = farm.run(*words)

            run("add", "app", "broken", "--no-repair", *job_flags)
            run("watch", "--deps", "app")
            worker = farm.worker("--drain", "--sign-key", self.key, real=True)
            worker.finish()
            self.outputs["builder farm worker"] = worker.output
            assert farm.states()["app==1.0"] == "built", worker.output
            for name in ("serve", "up"):
                server = farm.start(name, "--port", 0, real=True)
                self._read_pages(server.url, _UNLINKED if name == "up" else ("/", *_UNLINKED))
                server.popen.terminate()
                server.finish()
                self.outputs[f"builder farm {name}"] = server.output
            run("export", self.folder / "site")
            once_exported()
            for line in (
                *("status --json", "jobs --json", "watch", "verify app", "unwatch app"),
                *("retry broken", "cancel broken", "skip broken --reason no"),
                *("withdraw app --reason no", "restore app", "prune --days 0", "check"),
            ):
                run(*line.split())
            run("export", self.folder / "site")
            farm.environment["BUILDER_FARM_DIR"] = str(farm.folder / "copy")
            run("copy", farm.folder / "farm")

    def _read_pages(self, origin, paths):
        pending, seen = [origin + path for path in paths], set()
        with httpx.Client(follow_redirects=True, trust_env=False) as client:
            while pending:
                if (url := pending.pop()) in seen or not url.startswith(f"{origin}/"):
                    continue
                seen.add(url)
                reply = client.get(url)
                self.pages[url.removeprefix(origin)] = reply.content
                links = re.findall(r'href="([^"?]*)"', reply.text)
                pending += (urldefrag(urljoin(str(reply.url), link)).url for link in links)
