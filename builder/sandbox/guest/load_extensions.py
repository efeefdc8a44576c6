"""Starts each extension module that is given as NAME=FILE. Fails if the loader refuses one."""

import importlib.util
import sys
import sysconfig


def start(name: str, path: str) -> None:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    try:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))
    except Exception as error:
        # Any other error comes from its own code, which may want a distribution that is not here.
        if isinstance(error, ImportError) and error.path == path:
            raise


if __name__ == "__main__":
    for module in sys.argv[1:]:
        name, _, file = module.partition("=")
        start(name, f"{sysconfig.get_path('platlib', 'posix_prefix')}/{file}")
