"""Take an application through each format of `builder pack`, with the real tools.

    python -m scripts.pack_trial BASE CHECK FIRST SECOND [PACK_ARGUMENTS...]

FIRST and SECOND are wheelhouses of one application, made in that order and with --with-debs. BASE
is a Docker image of their Debian, labelled with its platform, that builder did not make.
CHECK is a shell command whose output tells the two apart. With no network, each format is
installed, updated and rolled back. It needs Docker, QEMU's handlers and lintian, and takes minutes.
"""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from builder.records.folder import WheelFolder

# The image has Debian's packages by then, so that each trial need not install them again.
DEB = """
rm -r /opt/{name} && PATH=/usr/sbin:/usr/bin
apt-get install -qq /files/0.deb >&2; ({check}); dpkg --verify {name} >&2
apt-get install -qq /files/1.deb >&2; ({check})
apt-get install -qq --allow-downgrades /files/0.deb >&2; ({check})
find /etc/systemd -name '{name}*' >&2
apt-get purge -qq {name} >&2
test ! -e /opt/{name} && test -z "$(find /usr/bin /etc/systemd -xtype l -lname '*{name}*')"
"""
VENV = """
cd /tmp && PATH=/tmp/app/bin:/usr/bin
tar -xf /files/0.venv; ({check})
mv app old && tar -xf /files/1.venv; ({check})
rm -r app && mv old app; ({check})
"""


def output(*command, **options):
    return subprocess.check_output(list(map(str, command)), text=True, **options)


def main(base, check, first, second, *arguments):
    with tempfile.TemporaryDirectory() as temporary:
        (folder := Path(temporary)).chmod(0o755)
        for number, wheelhouse in enumerate((first, second)):
            for form in ("deb", "venv", "docker"):
                flags = [each for each in arguments if form == "deb" or "--unit=" not in each]
                flags += ["--format", form, "-o", folder / f"{number}.{form}"]
                flags += ["--prefix=/tmp/app"] * (form == "venv")
                print(output(sys.executable, "-m", "builder", "pack", wheelhouse, *flags))
        subprocess.run(["lintian", "--fail-on=error,warning", folder / "0.deb"], check=True)
        name = output("dpkg-deb", "--field", folder / "0.deb", "Package").strip()
        platform = f"linux/{WheelFolder(Path(first)).read().platform.architecture}"
        platform = platform.replace("armhf", "arm/v7")
        options = ["--platform", platform, "--network=none"]

        def build(number):
            with (folder / f"{number}.docker").open("rb") as context:
                flags = [*options, "--quiet", "--build-arg", f"BASE={base}"]
                return output("docker", "build", *flags, "-", stdin=context).strip()

        def run(image, script, user="root"):
            flags = ["--rm", *options, f"--user={user}", f"--volume={folder}:/files:ro"]
            return output("docker", "run", *flags, "--entrypoint=sh", image, "-ec", script)

        images = [build(0), build(1)]
        try:
            old, new = (run(image, check) for image in images)
            print(f"The images say:\n{old}{new}")
            assert old != new, "CHECK does not tell the two apart."
            layers = "--format={{range .RootFS.Layers}}{{.}} {{end}}"
            before, after = (output("docker", "inspect", layers, each).split() for each in images)
            print("Layers that stayed:", [a == b for a, b in zip(before, after, strict=True)])
            for form, script, user in (("deb", DEB, "root"), ("venv", VENV, "nobody")):
                said = run(images[0], script.format(name=shlex.quote(name), check=check), user)
                assert said == old + new + old, said
                print(f"{form}: installed, updated and rolled back.")
        finally:
            output("docker", "rmi", *images)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 4 else __doc__)
