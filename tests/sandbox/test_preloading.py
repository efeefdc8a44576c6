"""A preloaded module shows a package no more than a fresh import of it would."""

import json
import subprocess
import sys

import pytest

from builder.sandbox.guest import preloading

SHOW = """
import sys, types
sys.path.insert(0, {folder!r})
import preloading
del sys.path[0]
{preload}
import {name}
seen = {{
    name: sorted(key for key, value in vars(module).items() if isinstance(value, types.ModuleType))
    for name, module in list(sys.modules.items())
}}
import json
print(json.dumps(seen))
"""


def visible_after(name, preload):
    folder = preloading.__file__.rpartition("/")[0]
    script = SHOW.format(folder=folder, name=name, preload=preload)
    return json.loads(subprocess.check_output([sys.executable, "-IS", "-c", script]))


@pytest.mark.parametrize(
    "name", [*preloading.COMMON, "sys", "collections", "email", "importlib", "urllib", "unittest"]
)
def test_the_same_modules_and_submodules_are_in_sight(name):
    preloaded = visible_after(name, "preloading.preload(preloading.COMMON)")
    assert preloaded == visible_after(name, "")
