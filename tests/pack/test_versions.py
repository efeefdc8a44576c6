import subprocess
from itertools import pairwise, product

from packaging.version import Version

from builder.pack.deb import debian_version


def test_dpkg_orders_versions_as_pip_does():
    parts = (("1.0", "1.0.1", "1!0.9"), ("", "a1", "rc2", "rc10"), ("", ".post1"), ("", ".dev3"))
    texts = ("".join(each) for each in product(*parts, ("", "+xyz.1")))
    ordered = [debian_version(version) for version in sorted(map(Version, texts))]
    for lower, higher in pairwise(ordered):
        command = ["dpkg", "--compare-versions", f"{lower}-2", "lt", f"{higher}-1"]
        assert subprocess.call(command) == 0, command
