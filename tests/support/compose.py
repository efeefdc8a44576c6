"""The farm of `configs/farm/compose.yaml`, with an index of its own, on internal networks only.

Nothing is pulled. Each image is a few links and an entry point, and runs this machine's programs
from a read-only `/usr`. Each worker has a cache of its own, as it would on a machine of its own.
"""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

from builder import api
from builder.cache.store import Cache
from builder.sandbox.guest_view import CA_BUNDLE
from builder.settings import Settings
from builder.targets.definition import load_target
from tests.support.farm import ROOT, TARGET
from tests.support.projects import tiny_sdist
from tests.support.servers import S3, Postgres

SHIPPED = ROOT / "configs/farm"
WORKER_ID = 10001

_ACCOUNTS = {"root": 0, "postgres": 999, "seaweed": 1000}
_OWNED = {"var/lib/postgresql/data": "postgres", "run/postgresql": "postgres", "data": "seaweed"}
_OPEN = ("tmp", "var/cache/builder")
# What the real images do with the variables and the command that the compose file gives them.
_ENTRY_POINT = """#!/bin/sh -e
case $1 in
postgres)
  if [ ! -e "$PGDATA/PG_VERSION" ]; then
    echo "$POSTGRES_PASSWORD" >/tmp/password
    TZ=UTC initdb -N -E UTF8 -A scram-sha-256 -U "$POSTGRES_USER" --pwfile /tmp/password
    echo "CREATE DATABASE $POSTGRES_USER" | postgres --single postgres
    echo "host all all all scram-sha-256" >>"$PGDATA/pg_hba.conf"
  fi
  exec "$@" -c "listen_addresses=*" ;;
farm)
  if [ "$2" != serve ]; then
    own=$BUILDER_CACHE_DIR/$(uname -n)
    [ -e "$own" ] || cp -al "$BUILDER_CACHE_DIR/warm" "$own"
    BUILDER_CACHE_DIR=$own
  fi
  exec python -m builder "$@" ;;
*) exec "$@" ;;
esac
"""
_OVERRIDE = """
x-host: &host
  volumes: {mounts}
x-extra: &extra
  <<: *host
  image: {image}
  init: true
services:
  server:
    <<: *host
    ports: !reset []
  worker: *host
  database: *host
  store: *host
  index:
    <<: *extra
    command: [python, -m, http.server, --directory, {folder}/index, "80"]
  clients:
    <<: *extra
    command: [python, -m, tests.support.farm_clients, "http://server:8080/{target}/simple/"]
    profiles: [clients]
networks:
  default: {{internal: true}}
"""


def program():
    """Find Compose 2 or later. Debian 12's is older."""
    if own := shutil.which("docker-compose", path=f"{sys.prefix}/docker-compose/bin"):
        return [own]
    plugin = ["docker", "compose"]
    return None if subprocess.run([*plugin, "version"], capture_output=True).returncode else plugin


def docker(*arguments, **options):
    return _run(["docker", *arguments], **options)


def inspect(container):
    return json.loads(docker("inspect", container))[0]


class ComposeFarm:
    """`settings` go into `.env`. `warm_cache` lends the workers `target`, a name or a file."""

    def __init__(self, folder, warm_cache, workers, target=TARGET, **settings):
        self.folder, self.workers, self._warm_cache = folder, workers, warm_cache
        self._target, self.target = str(target), load_target(str(target)).name
        self.name = f"farm-trial-{os.urandom(4).hex()}"
        self.image = f"localhost/{self.name}"
        self.passwords = {part: os.urandom(16).hex() for part in ("DATABASE", "STORE")}
        self._variables = {
            **{f"FARM_{part}_PASSWORD": word for part, word in self.passwords.items()},
            **{f"FARM_{part}_IMAGE": self.image for part in ("BUILDER", "DATABASE", "STORE")},
            **{f"BUILDER_FARM_{name.upper()}": value for name, value in settings.items()},
            "COMPOSE_PROJECT_NAME": self.name,
            "BUILDER_TARGET": target,
            "BUILDER_INDEX_URL": "http://index/simple",
            "BUILDER_TRUSTED_HOST": "index",
            "BUILDER_NO_EXTRA_INDEX": 1,
        }
        self._compose = program()

    def __enter__(self):
        with ExitStack() as stack:
            self._write_project()
            self._import_image()
            stack.callback(docker, "image", "rm", self.image)
            stack.callback(self.compose, "--profile=*", "down", "--volumes", "--timeout=0")
            stack.callback(self.keep_logs)
            self.start("database", "store")
            self._warm_up()
            self.up("--wait", "--wait-timeout=600")
            self._exits = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._exits.close()

    def compose(self, *arguments, **options):
        # Variables of the shell would outrank `.env`.
        clean = {k: v for k, v in os.environ.items() if not k.startswith(("BUILDER_", "FARM_"))}
        return _run([*self._compose, *arguments], cwd=self.folder, env=clean, **options)

    def start(self, *arguments):
        self.compose("up", "--detach", "--pull=never", "--no-build", *arguments)

    def up(self, *arguments):
        self.start(f"--scale=worker={self.workers}", *arguments)

    def is_healthy(self):
        checked = self.compose("ps", "--all", "--format={{.Health}}").split()
        return checked == ["healthy"] * (self.workers + len(["server", "database", "store"]))

    def run(self, *arguments):
        """Run a `builder farm` command in a worker's container."""
        return self.compose("exec", "-T", "worker", "/entry-point", "farm", *arguments)

    def containers(self, service):
        """List a service's containers by their short ids, which are also their host names."""
        return [each[:12] for each in self.compose("ps", "--all", "--quiet", service).split()]

    def address(self, service, network=None):
        networks = inspect(*self.containers(service))["NetworkSettings"]["Networks"]
        return networks[f"{self.name}_{network or service}"]["IPAddress"]

    def release(self, name, version, **options):
        """Put a tiny sdist on the index."""
        sdist = tiny_sdist(self.folder / "sdists", name, version, **options)
        (page := self.folder / "index/simple" / name).mkdir(exist_ok=True)
        sdist.replace(page / sdist.name)

    def cut(self, worker, services):
        """Have a worker's packets to these services lost without a word. Return what undoes it."""
        routes = [(self.address(each), each) for each in services]
        networks = inspect(worker)["NetworkSettings"]["Networks"]
        interfaces = {
            link["address"]: link["ifname"] for link in json.loads(self._ip(worker, "link show"))
        }
        neighbours = [
            f"{address} dev {interfaces[networks[f'{self.name}_{service}']['MacAddress']]}"
            for address, service in routes
        ]
        nobody = "lladdr 02:00:00:00:00:01 nud permanent"
        self._ip(worker, *(f"neighbour replace {each} {nobody}" for each in neighbours))
        return lambda: self._ip(worker, *(f"neighbour delete {each}" for each in neighbours))

    def keep_logs(self):
        """Add what the containers have printed to the file `log`."""
        with (self.folder / "log").open("a") as log:
            log.write(self.compose("--profile=*", "logs", "--no-color", "--timestamps"))

    def _ip(self, container, *commands):
        options = [f"--network=container:{container}", "--cap-add=NET_ADMIN"]
        batch = "\n".join(commands)
        return docker(*self._one_off(*options), "ip", "-json", "-batch", "-", input=batch)

    def _one_off(self, *options):
        return ["run", "--rm", "--interactive", "--volume=/usr:/usr:ro", *options, self.image]

    def _write_project(self):
        (self.folder / "index/simple").mkdir(parents=True)
        for name in ("compose.yaml", "seccomp.json"):
            shutil.copy(SHIPPED / name, self.folder)
        (self.folder / ".env").write_text("".join(f"{k}={v}\n" for k, v in self._variables.items()))
        shared = ["/usr", "/etc/alternatives", ROOT / "builder", ROOT / "tests", ROOT / "configs"]
        shared += [self.folder / "index", *self.folder.glob("*.toml"), S3.program(), CA_BUNDLE]
        mounts = [*(f"{path}:{path}:ro" for path in shared), f"{sys.prefix}:/opt/builder:ro"]
        override = _OVERRIDE.format(
            mounts=json.dumps(mounts), image=self.image, folder=self.folder, target=self.target
        )
        (self.folder / "compose.override.yaml").write_text(override)

    def _import_image(self):
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as root:

            def add(name, content="", **fields):
                member = tarfile.TarInfo(name)
                for field, value in {"size": len(content), "mode": 0o755, **fields}.items():
                    setattr(member, field, value)
                root.addfile(member, io.BytesIO(content.encode()))

            for name in ("bin", "lib", "lib64"):
                add(name, type=tarfile.SYMTYPE, linkname=f"usr/{name}")
            add("var/run", type=tarfile.SYMTYPE, linkname="../run")
            for name, owner in _OWNED.items():
                add(name, type=tarfile.DIRTYPE, uid=_ACCOUNTS[owner], mode=0o700)
            for name in _OPEN:
                add(name, type=tarfile.DIRTYPE, mode=0o1777)
            add("etc/passwd", "".join(f"{k}:x:{v}:{v}::/:\n" for k, v in _ACCOUNTS.items()))
            add("entry-point", _ENTRY_POINT)
        servers = [Path(kind.program()).parent for kind in (Postgres, S3)]
        path = ":".join(map(str, ["/opt/builder/bin", *servers, "/usr/sbin", "/usr/bin"]))
        variables = f"PATH={path} PYTHONPATH={ROOT} BUILDER_CACHE_DIR=/var/cache/builder"
        changes = [f"--change=ENV {variables}", '--change=ENTRYPOINT ["/entry-point"]']
        docker("import", *changes, "-", self.image, input=packed.getvalue(), text=False)

    def _warm_up(self):
        """Copy what a build takes from the cache into the workers' volume: they reach no mirror."""
        settings = Settings(cache_dir=self._warm_cache, wheel_dir=self.folder, no_index=True)
        settings = settings.replace(target=(self._target,))
        for version in ("1", "2"):  # The first may also use what roots are made from.
            sdist = tiny_sdist(self.folder / "sdists", self.name.replace("-", "_"), version)
            spy = mock.patch.object(Cache, "_lease", autospec=True, side_effect=Cache._lease)
            with spy as lease:
                assert api.build(str(sdist), settings).wheel
        used = {Path(*call.args[1:]) for call in lease.call_args_list}
        names = sorted(str(each) for each in used if (self._warm_cache / each).exists())
        self.compose("create", "--pull=never", "--no-build", "worker")
        # Other runs touch the entries that they use.
        pack = ["tar", "-c", "--format=posix", "--warning=no-file-changed"]
        pack += ["--directory", self._warm_cache, *names]
        options = [f"--volume={self.name}_cache:/var/cache/builder", f"--user={WORKER_ID}"]
        unpack = ["tar", "-xp", "--directory=/var/cache/builder", "--transform=s,^,warm/,S"]
        with subprocess.Popen(pack, stdout=subprocess.PIPE) as tar:
            docker(*self._one_off("--network=none", *options), *unpack, stdin=tar.stdout)


def _run(command, *, text=True, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=text, **options)
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stdout}{done.stderr}")
    return done.stdout
