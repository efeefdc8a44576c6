"""Imports the named modules, and says which fail. Those after `--` are inner extensions."""

import contextlib
import importlib
import os
import sys


def tell(*fields: str) -> None:
    # Past sys.stdout, which a module may have replaced, and on a line of its own.
    line = "\t".join(" ".join(field.split())[:1000] for field in fields)
    os.write(1, f"\n{line}\n".encode(errors="replace"))


def main(arguments: list[str]) -> None:
    split = arguments.index("--")
    outermost, inner = arguments[:split], arguments[split + 1 :]
    del sys.argv[1:], sys.path[0]  # A distribution may have modules named like ours.
    failed: tuple[str, ...] = ()
    for name in outermost + inner:
        if name.startswith(failed):
            continue
        tell("importing", name)
        try:
            importlib.import_module(name)
        except BaseException as error:
            # An inner one may serve an optional dependency, or be a plain library by that name.
            is_optional = isinstance(error, ModuleNotFoundError) or "export function" in str(error)
            if name in outermost or not is_optional:
                failed += (f"{name}.",)
                tell("unimportable", name, f"{type(error).__name__}: {error}")
    with contextlib.suppress(Exception):
        sys.stderr.flush()
    os._exit(0)  # A thread that a module started would otherwise keep us waiting.


if __name__ == "__main__":
    main(sys.argv[1:])
