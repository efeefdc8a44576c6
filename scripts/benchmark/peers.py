"""pip and uv as contenders.

The emulated ones run in builder's own root for the package, with the same Debian libraries and
job count but no host-speed tools, and reach the same index. The native one runs in the same
suite's root for the host. Each is given a Rust release's crates, as builder's cache has them.
"""

import subprocess
import sys
import zipfile

import msgspec
from packaging.specifiers import SpecifierSet

from builder.environment.build import JOB_VARIABLES
from builder.environment.rust.vendor import vendor
from builder.events import ignore
from builder.records.model import Crate
from builder.sandbox.emulation import host_platform
from builder.sandbox.guest_view import guest_view
from builder.sandbox.protocol import Mount
from builder.sandbox.session import run_tool


def host_target(target):
    platform = host_platform(target.platform)
    return msgspec.structs.replace(target, name="host", platform=platform)


def pip_wheel(name, version):
    """piwheels' command."""
    return [
        *("pip3", "wheel", f"{name}=={version}", "--no-deps", "--no-cache-dir"),
        *(f"--no-binary={name}", "--prefer-binary", "-w", "/build", "--log=/build/log"),
    ]


def run_or_exit(ctx, view, argv):
    status, lines = run_tool(ctx.preparer.engine, view, argv, seconds=7200)
    if status:
        sys.exit("\n".join([f"{' '.join(argv)} failed:", *lines[-20:]]))


class Peer:
    """pip or uv in a root, with a home folder that lasts, so that its cache stays warm."""

    def __init__(self, ctx, tool, folder):
        self.ctx, self.tool, self.folder = ctx, tool, folder
        for name in ("vendor", "build"):
            (folder / name).mkdir(parents=True)
        if tool == "uv":
            file = next(ctx.finder.candidates("uv", SpecifierSet()))
            with zipfile.ZipFile(
                ctx.finder.fetcher.download(file.url, hashes=file.hashes)
            ) as wheel:
                program = next(name for name in wheel.namelist() if name.endswith("/scripts/uv"))
                (folder / "vendor/uv").write_bytes(wheel.read(program))
            (folder / "vendor/uv").chmod(0o755)

    def prepare(self, record):
        """Gives a function that builds the record's package once."""
        ctx, name, source = self.ctx, record["package"], record["source"]
        apt, rust = record["recipe"].get("apt", ()), record["recipe"].get("rust", False)
        root = ctx.preparer.build_root([*apt, "python3-pip"], ignore, rust=rust).root
        archive = ctx.cache.file(source["sha256"])
        (self.folder / "vendor" / source["filename"]).write_bytes(archive.read_bytes())
        crates = msgspec.convert(record["crates"], list[Crate])
        vendor(crates, [], self.folder, ctx.fetcher, ctx.settings)
        mounts = [
            Mount(self.folder / "vendor", "/.vendor"),
            Mount(self.folder / "build", "/build", writable=True),
        ]
        # builder compiles only the standard library. Debian's pip comes with bytecode too.
        packages = root.path / "usr/lib/python3/dist-packages"
        if not (self.folder / "dist-packages").exists():
            subprocess.run(["cp", "-a", packages, self.folder], check=True)
            shown = "/usr/lib/python3/dist-packages"
            ctx.preparer.roots.compile_bytecode(
                root, packages, shown, self.folder / "dist-packages"
            )
        mounts.append(Mount(self.folder / "dist-packages", "/usr/lib/python3/dist-packages"))
        variables = dict.fromkeys(JOB_VARIABLES, str(ctx.settings.job_count))
        variables |= {"PYTHONDONTWRITEBYTECODE": "", "UV_LINK_MODE": "hardlink"}
        view = guest_view(
            root.path,
            root.platform,
            self.folder,
            mounts=mounts,
            environment=variables,
            network=True,
        )
        if self.tool == "uv":
            argv = [
                "/.vendor/uv",
                "build",
                "--wheel",
                "-o",
                "/build",
                f"/.vendor/{source['filename']}",
            ]
        else:
            argv = pip_wheel(name, record["version"])

        if self.tool == "uv":  # Its cache gets the build requirements, as builder's has them.
            pins = [f"{pin['name']}=={pin['version']}" for pin in record["build_requirements"]]
            install = ["/.vendor/uv", "pip", "install", "--target", f"/tmp/{name}", *pins]
            run_tool(ctx.preparer.engine, view, install)
        return lambda: run_or_exit(ctx, view, argv)
