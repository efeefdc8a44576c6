#!/usr/bin/env python3
"""Prints CPU time and peak memory for each kind of input, at a usual size and at ten times that.

    .venv/bin/python scripts/scaling.py [PART OF A CASE'S NAME]

It uses only loopback and a temporary folder, which needs 1.5 GB.
"""

import io
import json
import multiprocessing
import random
import re
import sys
import tarfile
import tempfile
import threading
import time
import zipfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from packaging.requirements import Requirement

import builder.index.transport  # noqa: F401  (or its import would be timed)
from builder.cache.store import Cache
from builder.cache.unpack import unpack
from builder.index.fetcher import Fetcher
from builder.index.finder import Finder
from builder.piplog.reader import read_log
from builder.resolve.resolver import resolve
from builder.settings import DEFAULT_TARGET, Settings
from builder.targets.definition import load_target
from builder.tree.request import read_requests
from builder.wheels.archive import open_wheel
from builder.wheels.inspection import inspect
from builder.wheels.rewrite import rewrite

PLATFORM = load_target(DEFAULT_TARGET).platform
ELF = Path(__file__).parents[1] / "tests/wheels/elf/extension.elf"
WHEEL = "a-1-py3-none-any.whl"


def write_page(folder, project, links, format="html"):
    if format == "json":
        files = [{"url": url, "hashes": {}, "requires-python": ">=3.9"} for url in links]
        text = json.dumps({"files": files})
    else:
        text = "\n".join(f'<a href="{url}" data-requires-python="&gt;=3.9">x</a>' for url in links)
    (folder / project).mkdir(exist_ok=True)
    (folder / project / "index.html").write_text(text)


def write_wheel(path, members=(), requires=()):
    name = path.name.partition("-")[0]
    fields = [f"Name: {name}", "Version: 1", *(f"Requires-Dist: {each}" for each in requires)]
    with zipfile.ZipFile(path, "w") as wheel:
        for member, data in members:
            wheel.writestr(member, data)
        wheel.writestr(f"{name}-1.dist-info/METADATA", "\n".join(fields))
        wheel.writestr(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0")


def many_files(count):
    """One in a hundred is an extension module."""
    for n in range(count):
        yield f"a/{n // 50}/{n}", b"x = %d\n" % n * 100 if n % 100 else ELF.read_bytes()


def one_file(megabytes):
    """An extension module, padded with what does not compress."""
    yield (
        "a/a.so",
        b"".join([ELF.read_bytes(), *(random.randbytes(10**6) for _ in range(megabytes))]),
    )


def make_page(format, folder, count):
    endings = [".tar.gz", *(f"-cp3{n}-abi3-linux_armv7l.whl" for n in range(9))]
    links = (f"/files/a-1.{n // 10}{endings[n % 10]}#sha256={n:064}" for n in range(count))
    write_page(folder, "a", links, format)


def make_sdist(members, folder, size):
    with tarfile.open(folder / "a.tar.gz", "w:gz", compresslevel=1) as tar:
        for name, data in members(size):
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))


def make_wheel(members, folder, size):
    write_wheel(folder / WHEEL, members(size))


def make_requirements(folder, count):
    lines = (f"p{n}==1.{n} ; os_name == 'posix' --hash=sha256:{n:064}\n" for n in range(count))
    (folder / "requirements.txt").write_text("".join(lines))


def make_tree(folder, count):
    """Each package needs three more, and all need the last."""
    for n in range(count):
        needs = {*range(3 * n + 1, min(3 * n + 4, count)), count - 1} - {n}
        name = f"p{n}-1-py3-none-any.whl"
        write_page(folder, f"p{n}", [name])
        requires = [f"p{each}>=1" for each in sorted(needs)]
        write_wheel(folder / f"p{n}" / name, [(f"p{n}.py", "")], requires)


def make_log(folder, count):
    lines = ["Collecting a==1", "  Running command Building wheel for a (pyproject.toml)"]
    lines += (f"  adding 'a/{n}.py'" if n % 2 else f"  gcc -c a/{n}.c" for n in range(count))
    lines += ["Successfully built a"]
    (folder / "log").write_text("".join(f"2025-01-01T00:00:00,000 {line}\n" for line in lines))


@contextmanager
def open_finder(folder, url):
    settings = Settings(index_url=url)
    with Cache(folder / "cache") as cache, Fetcher(settings, cache) as fetcher:
        yield Finder(fetcher, settings, PLATFORM, {})


def find(folder, url, count):
    with open_finder(folder, url) as finder:
        assert finder.sdist(Requirement("a")).version.minor == count // 10 - 1


def unpack_sdist(folder, url, size):
    unpack(folder / "a.tar.gz", "a.tar.gz", folder / "src", Settings())


def finish_wheel(folder, url, size):
    with open_wheel(folder / WHEEL, WHEEL, Settings()) as wheel:
        rewrite(wheel, folder / "canonical", timestamp=0)
    with open_wheel(folder / "canonical", WHEEL, Settings()) as wheel:
        assert inspect(wheel, PLATFORM, folder).extensions


def read_requirements(folder, url, count):
    (request,) = read_requests([], [folder / "requirements.txt"], Settings())
    assert len(request.distinct_entries()) == count


def resolve_tree(folder, url, count):
    with open_finder(folder, url) as finder:
        assert len(resolve([Requirement("p0")], finder=finder, build=None)) == count


def summarise_log(folder, url, count):
    assert read_log(folder / "log").status == "built"


CASES = {
    "links on an HTML page": (5000, partial(make_page, "html"), find),
    "links on a JSON page": (5000, partial(make_page, "json"), find),
    "members of an sdist": (5000, partial(make_sdist, many_files), unpack_sdist),
    "MB of an sdist": (50, partial(make_sdist, one_file), unpack_sdist),
    "members of a wheel": (5000, partial(make_wheel, many_files), finish_wheel),
    "MB of a wheel": (50, partial(make_wheel, one_file), finish_wheel),
    "lines of a requirements file": (500, make_requirements, read_requirements),
    "packages in a resolution": (100, make_tree, resolve_tree),
    "lines of a pip log": (100_000, make_log, summarise_log),
}


class Handler(SimpleHTTPRequestHandler):
    def guess_type(self, path):
        with open(path, "rb") as file:
            return "application/json" if file.read(1) == b"{" else "text/html"

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128


def timed(work, *arguments):
    start = time.process_time()
    work(*arguments)
    seconds = time.process_time() - start
    # Not ru_maxrss, which a process inherits from its parent.
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return seconds, int(peak[1]) * 1024 / 10**6


def measure(size, make, work):
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(("127.0.0.1", 0), partial(Handler, directory=folder)) as server,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh,
    ):
        make(Path(folder), size)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            return fresh.submit(timed, work, Path(folder), url, size).result()
        finally:
            server.shutdown()


def main(wanted=""):
    print("| input | usual size | CPU s | at ten times | growth | peak MB | at ten times |")
    print("| --- " * 7 + "|")
    for name, (size, make, work) in CASES.items():
        if wanted in name:
            (time1, peak1), (time10, peak10) = (measure(n, make, work) for n in (size, 10 * size))
            times = f"{time1:.2f} | {time10:.2f} | {time10 / time1:.1f}"
            print(f"| {name} | {size:,} | {times} | {peak1:.0f} | {peak10:.0f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
