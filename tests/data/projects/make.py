"""Write the lock files in this folder again, with the real tools and indexes on loopback.

python -m tests.data.projects.make UV POETRY_2 POETRY_1
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.index import LoopbackIndex
from tests.support.locked import PROJECTS, Hosts, make_repository, publish_releases


def main(uv, poetry_2, poetry_1):
    commands = {
        "uv": [uv, "lock", "--python", sys.executable],
        "poetry-2": [poetry_2, "lock"],
        "poetry-1": [poetry_1, "lock"],
    }
    with tempfile.TemporaryDirectory() as name, LoopbackIndex() as main, LoopbackIndex() as own:
        folder = Path(name)
        publish_releases(folder / "files", main, own)
        hosts = Hosts(main, own, make_repository(folder / "git/tool.git"))
        environment = os.environ | {
            "XDG_CACHE_HOME": str(folder / "cache"),
            "POETRY_KEYRING_ENABLED": "false",
        }
        for project, command in commands.items():
            hosts.copy(project, folder / project)
            lock = folder / project / f"{project.partition('-')[0]}.lock"
            lock.unlink(missing_ok=True)
            subprocess.run(command, cwd=lock.parent, env=environment, check=True)
            text = lock.read_text().replace("file://None/", "file:///")  # a slip of Poetry 2
            (PROJECTS / project / lock.name).write_text(hosts.as_examples(text))


if __name__ == "__main__":
    main(*map(os.path.abspath, sys.argv[1:]))
