"""The folders, files and variables that make every host look the same from inside."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from builder.platforms import Platform
from builder.sandbox.protocol import GUEST_CODE, HOME, USER, Mount, SandboxSpec
from builder.util.trees import make_folder

GUEST_SOURCES = Path(__file__).parent / "guest"
CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"

ENVIRONMENT = {
    "HOME": HOME,
    "LANG": "C.UTF-8",
    "LOGNAME": USER,
    "PATH": "/usr/local/bin:/usr/bin:/usr/sbin:/bin",
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONHASHSEED": "0",
    "PYTHONUNBUFFERED": "1",
    "TMPDIR": "/tmp",
    "TZ": "UTC",
    "USER": USER,
}
_TEMPORARY = {"home": HOME, "tmp": "/tmp", "var-tmp": "/var/tmp", "shm": "/dev/shm"}
_PROXIES = ("http_proxy", "https_proxy", "no_proxy")


def guest_view(
    root: Path,
    platform: Platform,
    folder: Path,
    *,
    mounts: Sequence[Mount] = (),
    environment: Mapping[str, str] | None = None,
    cores: int | None = None,
    network: bool = False,
) -> SandboxSpec:
    """Describe a sandbox whose temporary files go below `folder`, which must be its own."""
    own = [Mount(GUEST_SOURCES, GUEST_CODE), *_processors(platform, cores, folder)]
    for name, destination in _TEMPORARY.items():
        own.append(Mount(make_folder(folder / name), destination, writable=True))
    variables = ENVIRONMENT | dict(environment or {})
    if network:
        own += _network_files()
        variables |= {k: v for k, v in os.environ.items() if k.lower() in _PROXIES}
        variables["SSL_CERT_FILE"] = CA_BUNDLE
    return SandboxSpec(root, platform, (*own, *mounts), variables, folder, network)


def _processors(platform: Platform, cores: int | None, folder: Path) -> list[Mount]:
    count = cores or platform.cores
    cpuinfo = folder / "cpuinfo"
    cpuinfo.write_text("".join(f"processor\t: {n}\n{platform.cpuinfo}\n" for n in range(count)))
    cpus = make_folder(folder / "sys/devices/system/cpu")
    make_folder(folder / "sys/fs/cgroup")  # Container engines mount something here.
    for name in ("online", "possible", "present"):
        (cpus / name).write_text(f"0-{count - 1}\n")
    return [Mount(cpuinfo, "/proc/cpuinfo"), Mount(folder / "sys", "/sys")]


def _network_files() -> list[Mount]:
    import ssl

    files = {name: name for name in ("/etc/resolv.conf", "/etc/hosts")}
    files[CA_BUNDLE] = ssl.get_default_verify_paths().cafile or CA_BUNDLE
    return [Mount(Path(host), guest) for guest, host in files.items() if os.path.isfile(host)]
