"""Run the README's first command on fresh systems, and in the image, and compare the wheels.

    python -m scripts.host_trial              # every case
    python -m scripts.host_trial image bare   # the cases with one of these words

Each system is a Debian that dpkg has configured, with this machine's name servers and certificate
authorities. It needs root, mmdebstrap and, for the image, Podman. A case takes a few minutes.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from builder.util.files import sha256_of
from scripts.namespaces import run_with_all_ids

PROJECT = Path(__file__).parents[1]
CASES = [
    f"{system}-{user}" for system in ("bookworm", "trixie", "bare") for user in ("user", "root")
]

BASE = """
mmdebstrap --quiet --mode=unshare --variant=apt {suite} base.tar \
  --include=ca-certificates,mount,passwd,sudo \
  --essential-hook='mkdir -p "$1/usr/local/share"' \
  --essential-hook='copy-in /usr/local/share/ca-certificates /usr/local/share'
"""
SYSTEM = """
mkdir system && mount --bind system system
tar -xf ../{suite}/base.tar -C system --exclude='./dev/*'
cp /etc/hosts /etc/resolv.conf system/etc/
mkdir -p system/work && tar -xf ../project.tar -C system/work
for name in dev proc sys; do mount --rbind /$name system/$name; done
# A process in a chroot may not make a user namespace.
cd system && mkdir .old && pivot_root . .old && umount -l /.old && cd /work && hash -r
useradd -m user && echo 'user ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/user && chown -R {user} .
{changes}
setpriv --reuid={user} --regid={user} --init-groups \
  env -i HOME=$(echo ~{user}) {variables} {command}
"""
WITHOUT_APT = """
apt-get -qq update && apt-get -qq install --no-install-recommends python3-venv >/dev/null
rm -r /usr/bin/apt* /usr/bin/dpkg* /usr/bin/sudo /usr/lib/apt /etc/apt /usr/share/keyrings
"""
IMAGE = """
podman="podman --root $PWD/images --runroot $PWD/run --runtime runc --cgroup-manager cgroupfs"
mkdir -p context system/work cache && tar -xf ../project.tar -C context
$podman import --quiet ../trixie/base.tar localhost/base
$podman build --quiet --network host --isolation chroot \
  --build-arg BASE=localhost/base -t builder context
trap '$podman rmi --all --force >/dev/null; umount -q images/overlay || :' EXIT
# Podman's own limits are more than a machine inside a container may be able to grant.
$podman run --rm --network host --ulimit nofile=8192 --ulimit nproc=8192 {flags} {variables} \
  -v $PWD/system/work:/work -v $PWD/cache:/var/cache/builder builder {arguments}
"""


def main(words):
    command = re.search(r"scripts/builder [^#]*", (PROJECT / "README.md").read_text())[0]
    cases = [case for case in (*CASES, "image") if not words or any(w in case for w in words)]
    hashes = {}
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o755)
        subprocess.run(["git", "archive", "-o", folder / "project.tar", "HEAD"], check=True)
        for case in cases:
            status = run_case(case, command, folder)
            wheels = [] if status else list(folder.glob(f"{case}/system/work/wheelhouse/*.whl"))
            hashes[case] = sha256_of(wheels[0]) if wheels else None
            print(f"{case}: {hashes[case] or 'FAILED'}", flush=True)
    return None in hashes.values() or len(set(hashes.values())) > 1


def run_case(case, command, folder):
    system, _, user = case.partition("-")
    suite = "bookworm" if system == "bookworm" else "trixie"
    if not (folder / suite).exists() and run_script(BASE.format(suite=suite), folder / suite):
        return 1
    variables = [f"{k}={v}" for k, v in os.environ.items() if k.startswith("BUILDER_")]
    if case == "image":
        manual = (PROJECT / "docs/hosts.md").read_text()
        script = IMAGE.format(
            flags=re.search(r"podman run --rm (.*?) \\", manual)[1],
            variables=shlex.join(f"--env={each}" for each in variables),
            arguments=command.removeprefix("scripts/builder"),
        )
        (folder / case).mkdir()
        return subprocess.call(["sh", "-ec", script], cwd=folder / case)
    script = SYSTEM.format(
        suite=suite,
        user=user,
        changes=WITHOUT_APT if system == "bare" else "",
        variables=shlex.join(["PATH=/usr/sbin:/usr/bin", *variables]),
        command=command,
    )
    return run_script(script, folder / case)


def run_script(script, folder):
    folder.mkdir()
    return run_with_all_ids(["sh", "-ec", f"cd {shlex.quote(str(folder))}\n{script}"])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
