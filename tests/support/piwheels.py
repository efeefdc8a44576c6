"""A stand-in for piwheels, and a way to run `builder` with it as the default extra index.

Like piwheels, it has HTML pages without upload times, no sdists, each compiled wheel under an
armv6l and an armv7l name, and wheels that link to Debian's libraries without carrying them.
"""

import shutil
import sys


def default_indexes(main, piwheels):
    """Options for `Cli`, under which the product's own defaults lead to these two indexes."""
    prefix = [sys.executable, "-P", __file__, main.url, piwheels.url]
    return {"prefix": prefix, "env": {"BUILDER_INDEX_URL": ""}}


def use_as_defaults(monkeypatch, main, piwheels):
    """Make the product's own defaults lead to these two indexes, in this process."""
    monkeypatch.setattr("builder.index.addresses.PIWHEELS", piwheels.url)
    monkeypatch.setattr("builder.index.addresses.default_index", lambda: main.url)


def add_compiled(piwheels, wheel, folder):
    """List a linux_armv7l wheel under both of its names."""
    for machine in ("armv6l", "armv7l"):
        piwheels.add(shutil.copy(wheel, folder / wheel.name.replace("armv7l", machine)))


if __name__ == "__main__":
    from builder import cli
    from builder.index import addresses

    main_url, addresses.PIWHEELS, *sys.argv = sys.argv[1:]
    addresses.default_index = lambda: main_url
    cli.main()
