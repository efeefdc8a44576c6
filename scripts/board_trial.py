"""Install a wheelhouse on a fresh Debian that dpkg has configured, as the manual says to.

    python -m scripts.board_trial TARGET CHECK RUN_ARGUMENTS...
    python -m scripts.board_trial trixie-armv7l 'venv/bin/python -c "import yaml"' pyyaml

It makes the wheelhouse with --with-debs. With no network, it then pastes the printed commands into
that system, and runs CHECK there. It needs root and mmdebstrap. It takes many minutes.
"""

import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from builder.sandbox.emulation import emulator_for
from builder.targets.definition import load_target
from scripts.namespaces import run_with_all_ids

TRIAL = """
cd {folder}
mmdebstrap --quiet --mode=unshare --skip=check/qemu --variant=apt \
  --arch={architecture} {suite} base.tar
mkdir board && tar -xf base.tar -C board --exclude='./dev/*' && cp -r wheelhouse board/
unshare --net --mount sh -ec '
  mount --rbind /dev board/dev
  yes | env -i PATH=/usr/sbin:/usr/bin chroot board bash -exc "$0"' {pasted}
echo "The printed commands work."
"""


def main(name, check, *arguments):
    target = load_target(name)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        run = [sys.executable, "-m", "builder", "run", "--deps", "--with-debs", "--target", name]
        said = subprocess.check_output([*run, "-w", f"{folder}/wheelhouse", *arguments], text=True)
        commands = re.findall(r"^on the board: (.*)", said.replace(f"{folder}/", ""), re.MULTILINE)
        script = TRIAL.format(
            folder=shlex.quote(folder),
            architecture=target.platform.architecture,
            suite=target.sources[0].suite,
            pasted=shlex.quote("\n".join(['sudo() { "$@"; }', *commands, check])),
        )
        return run_with_all_ids(["sh", "-ec", script], emulator_for(target.platform))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 3 else __doc__)
