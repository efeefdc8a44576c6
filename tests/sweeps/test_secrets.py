"""A marked secret in every input that can carry one reaches nothing that builder puts out."""

import base64
import hashlib
import io
import json
import re
import tarfile
import threading
import zipfile
from contextlib import ExitStack, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from builder.util.files import sha256_of
from tests.support.dists import make_wheel
from tests.support.index import LoopbackIndex
from tests.support.locked import commit, git
from tests.support.projects import tiny_project, tiny_sdist
from tests.support.tour import RECORD, Tour

PLACES = (
    *("index password", "index path", "link query", "extra index user", "package index password"),
    *("find-links query", "netrc", "proxy password", "mirror password"),
    *("requirement password", "requirement query", "requirement variable", "git password"),
    *("env", "env URL", "config setting", "test command", "job env", "job index"),
    *("recipe environment", "recipe config setting", "recipe download", "recipe requirement"),
    *("unrelated variable", "store key", "ignored file"),
)
SECRETS = {place: "Zq7" + hashlib.sha256(place.encode()).hexdigest()[:29] for place in PLACES}
HANDED_ON = ("wheelhouse*", "failed", "replayed", "proxied", "all.log", "packed", "site")
TALKS = "print(dict(os.environ), config_settings)"


class TokenIndex(LoopbackIndex):
    """Has a token in its path, and another in the query of each link."""

    def __init__(self, **options):
        super().__init__(**options)
        self.url = f"{self.origin}/{SECRETS['index path']}/simple"

    def _usual(self, path, headers):
        return super()._usual(path.removeprefix(f"/{SECRETS['index path']}"), headers)

    def add(self, path):
        url = super().add(path)
        self._entries[path.name.partition("-")[0]][path.name]["url"] += query("link query")
        return url


def login(url, place):
    return url.replace("://", f"://user:{SECRETS[place]}@")


def query(place):
    return f"?token={SECRETS[place]}"


def serve(folder, exits):
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=folder))
    threading.Thread(target=exits.enter_context(server).serve_forever, daemon=True).start()
    exits.callback(server.shutdown)
    return f"http://127.0.0.1:{server.server_port}"


def wheel(folder, name):
    return make_wheel(folder, name, "1.0", {f"{name}.py": ""})


def plant(folder, exits):
    """Set up servers and files. Return the main index, and the variables that name the rest."""
    files = folder / "files"
    index = exits.enter_context(TokenIndex(auth=("user", SECRETS["index password"])))
    extra, tied = (exits.enter_context(LoopbackIndex()) for _ in range(2))
    plain = serve(files, exits)

    needs = {"build_requires": ["tool"], "requires": ["lib", "extra", "tied", "linked"]}
    index.add(tiny_sdist(files, "app", "1.0", build=TALKS, **needs))
    index.add(tiny_sdist(files, "broken", "1.0", build=f"{TALKS}; sys.exit(1)"))
    for name, server in {"tool": index, "lib": index, "extra": extra, "tied": tied}.items():
        server.add(wheel(files, name))
    wheel(files / "links", "linked")
    commit(files / "repository", tiny_project("cloned", "1.0"))
    git(files / "repository", "update-server-info")
    commit(folder / "project", tiny_project("project", "1.0", files={".gitignore": ".env"}))
    (folder / "project/.env").write_text(f"KEY={SECRETS['ignored file']}")
    (folder / "netrc").write_text(f"machine 127.0.0.1 login user password {SECRETS['netrc']}")

    direct = f"{login(plain, 'requirement password')}/{wheel(files, 'direct').name}"
    (folder / "requirements.txt").write_text(f"""
        app
        direct @ {direct}{query("requirement query")}
        filled @ {plain}/{wheel(files, "filled").name}?key=${{DOWNLOAD_KEY}}
        cloned @ git+{login(plain, "git password")}/repository/.git
    """)
    helper, download = wheel(files, "helper"), wheel(files, "download")
    (folder / "recipes").mkdir()
    (folder / "recipes/app.toml").write_text(f"""
        build-requires = ["helper @ {plain}/{helper.name}{query("recipe requirement")}"]
        environment = {{ LICENCE_KEY = "{SECRETS["recipe environment"]}" }}
        config-settings = {{ password = "{SECRETS["recipe config setting"]}" }}
        [[downloads]]
        url = "{plain}/{download.name}{query("recipe download")}"
        sha256 = "{sha256_of(download)}"
        path = "download.bin"
    """)
    mirror = login(plain, "mirror password")
    return index, {
        "BUILDER_INDEX_URL": login(index.url, "index password"),
        "BUILDER_EXTRA_INDEX_URL": extra.url.replace("://", f"://{SECRETS['extra index user']}@"),
        "BUILDER_PACKAGE_INDEX": f"tied={login(tied.url, 'package index password')}",
        "BUILDER_FIND_LINKS": f"{plain}/links/{query('find-links query')}",
        "BUILDER_RECIPE_DIR": str(folder / "recipes"),
        "BUILDER_ENV": f"CFLAGS=-O1 FEED_TOKEN={SECRETS['env']} FEED={login(plain, 'env URL')}",
        "BUILDER_CONFIG_SETTINGS": f"api-key={SECRETS['config setting']}",
        **{f"BUILDER_{n}": mirror for n in ("SNAPSHOT_MIRROR", "PYTHON_MIRROR", "CRATE_INDEX")},
        "BUILDER_FARM_S3_SECRET_ACCESS_KEY": SECRETS["store key"],
        "AWS_SESSION_TOKEN": SECRETS["unrelated variable"],
        "DOWNLOAD_KEY": SECRETS["requirement variable"],
        "NETRC": str(folder / "netrc"),
    }


def unpacked(name, data):
    """Yield a file's bytes, and those of all that it holds as an archive or an envelope."""
    yield name, data
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            for member in archive.namelist():
                yield from unpacked(f"{name}:{member}", archive.read(member))
    with suppress(tarfile.ReadError), tarfile.open(fileobj=io.BytesIO(data)) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            if not (inner := archive.extractfile(member).read()).startswith(b"!<arch>"):
                yield from unpacked(f"{name}:{member.name}", inner)
    for payload in re.findall(rb'"payload": ?"([^"]+)"', data):
        yield f"{name}:payload", base64.b64decode(payload)


@pytest.fixture(scope="module")
def tour(tmp_path_factory, warm_cache):
    folder = tmp_path_factory.mktemp("secrets")
    with ExitStack() as exits:
        index, variables = plant(folder, exits)
        tour = Tour(folder, warm_cache, index, variables)
        test = f"API_TOKEN={SECRETS['test command']} true"
        tour.wheelhouse("-r", "requirements.txt", "./project", "--test-command", test)
        proxy = login(index.origin, "proxy password")
        tour("run", "absent", "--proxy", proxy, "-w", "proxied", "-v", status=None)
        tour.upkeep(folder / "another cache")
        extra = variables["BUILDER_EXTRA_INDEX_URL"].replace("@", f":{SECRETS['job index']}@")
        tour.farm("--env", f"JOB_TOKEN={SECRETS['job env']}", "--extra-index-url", extra)
    return tour


@pytest.fixture(scope="module")
def outputs(tour):
    named = {name: text.encode() for name, text in tour.outputs.items()} | tour.pages
    for top in (path for pattern in HANDED_ON for path in tour.folder.glob(pattern)):
        for path in filter(lambda path: path.is_file(), (top, *top.rglob("*"))):
            named[str(path.relative_to(tour.folder))] = path.read_bytes()
    return dict(each for name, data in named.items() for each in unpacked(name, data))


def test_no_secret_is_in_any_output(tour, outputs):
    marks = SECRETS | {"signing key": tour.key.read_text().splitlines()[1]}
    # All are checked in one test, so that parallel workers do not each make the tour.
    leaks = {
        place: found
        for place, secret in marks.items()
        if (found := [name[:60] for name, data in outputs.items() if secret.encode() in data])
    }
    assert not leaks, json.dumps(leaks, indent=1)

    assert not tour.commands_left_out
    assert "FEED_TOKEN" in outputs["all.log"].decode()
    assert {"/build/1/record.json", "/build/1/log.txt"} < set(outputs)
    assert any(name.startswith("wheelhouse.inputs.tar:") and ":payload" in name for name in outputs)
    assert json.loads(outputs[RECORD])["recipe"]["environment"]["CFLAGS"] == "-O1"
