"""Use a farm's index until stopped, with real pip and uv and by plain downloads.

    python -m tests.support.farm_clients INDEX_URL

Each try prints a line of JSON. Its `result` is `ok`, `refused` (the client saw an error), or
`wrong` (it saw none, and got something other than what was built).
"""

import hashlib
import io
import json
import random
import sys
import tempfile
import threading
import time
import zipfile
from functools import partial
from pathlib import Path

import httpx

from builder.farm.web import simple
from tests.support.farm import install

VERSIONS = 10
PAYLOAD = "payload.bin"


def payload(name, version):
    return hashlib.shake_128(f"{name} {version}".encode()).digest(_size(version))


def payload_step(name, version):
    """Return the part of a build that puts `payload` into the wheel."""
    make = f"hashlib.shake_128(b'{name} {version}').digest({_size(version)})"
    return f"import hashlib; files[{PAYLOAD!r}] = {make}"


def _size(version):
    """A project's last wheel is large enough to be uploaded, and served, in parts."""
    return 6_000_000 if version == str(VERSIONS) else 50_000


class Downloader:
    """Download each file once it is listed, and some again. `hashes` has those that were whole."""

    def __init__(self, url):
        self.hashes = {}
        self._client = httpx.Client(base_url=url, headers={"Accept": simple.JSON}, timeout=120)

    def __call__(self, *, everything=False):
        try:
            listed = dict(self._listed())
            if gone := self.hashes.keys() - listed.keys():
                return "wrong", f"no longer listed: {gone}"
            again = random.sample(list(self.hashes), min(2, len(self.hashes)))
            for release, file in listed.items():
                sha256 = file["hashes"]["sha256"]
                if everything or release in again or release not in self.hashes:
                    content = self._get(f"{release[0]}/{file['url']}").content
                    if hashlib.sha256(content).hexdigest() != sha256:
                        return "wrong", f"{file['filename']} is not the file that is listed"
                    if zipfile.ZipFile(io.BytesIO(content)).read(PAYLOAD) != payload(*release):
                        return "wrong", f"{file['filename']} is not what was built"
                if self.hashes.setdefault(release, sha256) != sha256:
                    return "wrong", f"{file['filename']} has changed"
        except httpx.HTTPError as error:
            return "refused", repr(error)
        return "ok", len(self.hashes)

    def _listed(self):
        for project in self._get("").json()["projects"]:
            for file in self._get(f"{project['name']}/").json()["files"]:
                yield (project["name"], file["filename"].split("-")[1]), file

    def _get(self, path):
        return self._client.get(path).raise_for_status()


def install_one(tool, url, releases):
    name, version = random.choice(list(releases))
    with tempfile.TemporaryDirectory() as site:
        trust = f"--trusted-host={httpx.URL(url).host}"
        if (done := install(tool, url, site, trust, f"{name}=={version}")).returncode:
            return "refused", done.stderr[-500:]
        is_right = Path(site, PAYLOAD).read_bytes() == payload(name, version)
        return "ok" if is_right else "wrong", f"{name}=={version}"


def repeat(client, action, pause):
    while True:
        started = time.time()
        try:
            result, detail = action()
        except Exception as error:
            result, detail = "wrong", repr(error)
        line = {"client": client, "result": result, "detail": detail}
        sys.stdout.write(json.dumps(line | {"started": started, "ended": time.time()}) + "\n")
        sys.stdout.flush()
        time.sleep(pause if result == "ok" else 1)


def main(url):
    download = Downloader(url)
    threading.Thread(target=repeat, args=("download", download, 6)).start()
    while not download.hashes:
        time.sleep(0.5)
    for tool, pause in (("pip", 15), ("uv", 3)):
        action = partial(install_one, tool, url, download.hashes)
        threading.Thread(target=repeat, args=(tool, action, pause)).start()


if __name__ == "__main__":
    main(sys.argv[1])
