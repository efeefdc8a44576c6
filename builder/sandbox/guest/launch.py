"""Runs a script as `python SCRIPT` would, but lets setuptools compile files side by side."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from builder.sandbox.guest import parallel_compile
else:
    import parallel_compile

    # A package may have a module by this name.
    del sys.modules["parallel_compile"]


def main() -> None:
    parallel_compile.install(int(os.environ.get("MAX_JOBS", 1)))
    del sys.argv[0]
    script = sys.argv[0]
    sys.path[0] = os.path.dirname(script)
    module = sys.modules["__main__"] = type(sys)("__main__")
    module.__file__ = script
    with open(script, "rb") as file:
        code = compile(file.read(), script, "exec")
    exec(code, vars(module))


if __name__ == "__main__":
    main()
