"""The twin's first code. It is stored as the bytecode of `encodings`, which Python imports first.

Only a Python that has the launcher's `-X pycache_prefix` looks for bytecode there, so no file of
the standard library changes. This undoes that option, and leaves no name of its own behind.
"""

import sys


def _start() -> None:
    import posix

    module, ours = sys.modules["encodings"], str(sys.pycache_prefix)
    if (prefix := sys._xoptions["pycache_prefix"]) == ours:
        del sys._xoptions["pycache_prefix"]
        variables = {} if sys.flags.ignore_environment else posix.environ
        prefix = variables.get(b"PYTHONPYCACHEPREFIX", b"").decode(errors="surrogateescape")
    sys.pycache_prefix = prefix or None
    del getattr(sys, "orig_argv", [])[1:2]
    spec = vars(module)["__spec__"]
    spec.cached = None
    vars(module).update(__cached__=spec.cached)
    del vars(module)["_start"]
    exec(spec.loader.get_code("encodings"), vars(module))

    sys.path.insert(0, ours.rpartition("/")[0])
    __import__("twin").patch_identity(sys.path.pop(0))
    sys.path_importer_cache.clear()
    for name in [name for name in sys.modules if name.startswith(("twin", "__future__"))]:
        del sys.modules[name]


_start()
