"""The peak memory of builder's own process, on a usual build and on two very large inputs."""

import os
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from builder.util.trees import make_folder
from tests.support.projects import tiny_project, tiny_sdist

# getrusage would count the sandbox's processes too.
_MEASURED = """
import atexit, re
from builder.cli import main
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]))
main()
"""
_PACK_THE_DATA = "files['data'] = open('data', 'rb').read()"


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


def measure(spec, ours, results):
    def peak(name, *arguments):
        flags = ("--quiet", "--rebuild", "-w", ours.folder / "wheels")
        output = ours.command("run", *flags, *arguments, program=("-c", _MEASURED))
        results.add("memory", name, round(int(output.split()[-1]) * 1024 / 10**6))

    peak("usual", spec)
    served = make_folder(ours.folder / "index")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Quiet, directory=served)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        index = ("--index-url", f"http://127.0.0.1:{server.server_port}")
        _long_page(make_folder(served / "long"), 50_000)
        peak("page", "long==1.0", *index)
        _large_sdist(make_folder(served / "large"), 500)
        peak("sdist", "large==1.0", *index)
        server.shutdown()


def _long_page(folder, count):
    names = [f"long-0.{n}-py3-none-any.whl#sha256={os.urandom(32).hex()}" for n in range(count)]
    names.append(tiny_sdist(folder, "long", "1.0").name)
    (folder / "index.html").write_text("".join(f'<a href="{name}">a</a>\n' for name in names))


def _large_sdist(folder, megabytes):
    """It cannot be compressed, and all of it goes into the wheel."""
    source = make_folder(folder.with_name("large-1.0"))
    for name, text in tiny_project("large", "1.0", build=_PACK_THE_DATA).items():
        (source / name).write_text(text)
    with (source / "data").open("wb") as data:
        data.writelines(os.urandom(10**6) for _ in range(megabytes))
    with tarfile.open(folder / "large-1.0.tar.gz", "w:gz", compresslevel=1) as archive:
        archive.add(source, source.name)
