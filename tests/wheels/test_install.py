import subprocess
import sys

from builder.wheels.install import install_wheel
from tests.support.dists import make_wheel


def test_a_wheel_is_installed_as_pip_installs_it(tmp_path, recwarn):
    files = {
        "odd/__init__.py": "",
        "odd/__pycache__/note.txt": "kept",
        "Odd-1.data/scripts/plain": "#!/bin/sh\n",
        "Odd-1.data/scripts/both": "the script",
        "Odd-1.data/scripts/both-script.py": "an old wrapper",
        "Odd-1.data/purelib/more.py": "",
    }
    wheel = make_wheel(tmp_path, "odd", "1", files, entry_points="[console_scripts]\nboth=odd:main")
    pips, ours = tmp_path / "pip", tmp_path / "ours"
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-compile"]
    subprocess.run([*pip, "--target", pips, wheel], check=True)
    scheme = {"purelib": str(ours), "platlib": str(ours), "scripts": str(ours / "bin")}

    install_wheel(wheel, wheel.name, scheme, sys.executable)

    def listing(folder):
        return {p.relative_to(folder) for p in folder.rglob("*") if ".dist-info" not in str(p)}

    assert listing(ours) == listing(pips)
    assert "from odd import main" in (ours / "bin/both").read_text()
    assert not recwarn
