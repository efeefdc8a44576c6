"""What dpkg runs as it installs and removes a package."""

from collections.abc import Sequence

# Bytecode that Python wrote on the board would keep folders, even of dropped modules, in place.
_REMOVE_BYTECODE = """
if [ -d "$DPKG_ROOT{prefix}/lib" ]; then
    find "$DPKG_ROOT{prefix}/lib" -type d -name __pycache__ -prune -exec rm -rf {{}} +
fi
"""
_FOR_UNITS = {
    # A unit that is new counts as enabled. One that the board's owner has disabled stays so.
    "postinst": """
case "$1" in configure | abort-*)
    for unit in {units}; do
        if deb-systemd-helper --quiet was-enabled "$unit"; then
            deb-systemd-helper enable "$unit" >/dev/null || true
        else
            deb-systemd-helper update-state "$unit" >/dev/null || true
        fi
    done
    if [ -z "$DPKG_ROOT" ] && [ -d /run/systemd/system ]; then
        systemctl --system daemon-reload || true
        deb-systemd-invoke restart {units} || true
    fi
esac
""",
    # On an upgrade too: its files are about to change, and the next version may lack the unit.
    "prerm": """
if [ -z "$DPKG_ROOT" ] && [ -d /run/systemd/system ]; then
    deb-systemd-invoke stop {units} || true
fi
""",
    "postrm": """
if [ -z "$DPKG_ROOT" ] && [ -d /run/systemd/system ]; then
    systemctl --system daemon-reload || true
fi
if [ "$1" = purge ] && command -v deb-systemd-helper >/dev/null; then
    deb-systemd-helper purge {units} >/dev/null || true
fi
""",
}


def scripts(prefix: str, units: Sequence[str]) -> dict[str, str]:
    """Return the scripts, by name, for an environment at `prefix` and these systemd units."""
    bodies = dict(_FOR_UNITS) if units else {}
    bodies["prerm"] = bodies.get("prerm", "") + _REMOVE_BYTECODE
    return {
        name: "#!/bin/sh\nset -e\n" + body.format(prefix=prefix, units=" ".join(units))
        for name, body in bodies.items()
    }
