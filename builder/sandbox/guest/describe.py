"""Prints what a build can learn of its Python. A twin is used only if it prints the same."""

import sys

AT_START = sorted(sys.modules)


def libm_answers() -> dict[str, float]:
    """Compute what the interpreter and its library ask of libm by themselves."""
    import math

    logarithms = (*map(float, range(1, 37)), 4.5, 2.0**15, 2.0**30)
    answers = {f"log {x.hex()}": math.log(x) for x in logarithms}
    answers |= {f"log10 {x.hex()}": math.log10(x) for x in (2.0**15, 2.0**30)}  # For decimal.
    return answers | {f"exp {x.hex()}": math.exp(x) for x in (-0.5, 0.0, 1.0)}


def constants() -> dict[str, dict[str, int]]:
    """Collect the numbers of those modules in which some depend on the machine."""
    modules = {name: vars(__import__(name)) for name in ("posix", "mmap", "_locale")}
    return {
        name: {key: value for key, value in sorted(members.items()) if type(value) is int}
        for name, members in modules.items()
    }


def describe() -> dict[str, object]:
    import hashlib
    import importlib.machinery
    import locale
    import os
    import platform
    import random
    import struct
    import sysconfig
    import zlib

    chance = random.Random(0)
    pairs = [(chance.random() * 1e16, chance.random() * 9) for _ in range(500)]
    floats = [(a + b, a * b, a / b, a % b) for a, b in pairs]
    with open(sys.executable, "rb") as file:
        program = file.read(1 << 16)
    return {
        "version": sys.version,
        "multiarch": sys.implementation._multiarch,
        "suffixes": importlib.machinery.EXTENSION_SUFFIXES,
        "libm": libm_answers(),
        "constants": constants(),
        "time_size": sysconfig.get_config_var("SIZEOF_TIME_T"),
        "modules": [AT_START, sys.builtin_module_names],
        "paths": [sys.executable, sys.prefix, sys.path],
        "options": [sys._xoptions, sys.pycache_prefix, getattr(sys, "orig_argv", None)],
        "encodings": [vars(sys.modules["encodings"])["__cached__"], dir(sys.modules["encodings"])],
        "numbers": repr((sys.maxsize, sys.int_info, sys.float_info, sys.hash_info)),
        "floats": zlib.crc32(repr(floats).encode()),
        "powers": [10.0**-3, 2.0**-53, 1.5**7],
        "layout": struct.calcsize("PlqdPh"),
        "program": [zlib.crc32(zlib.compress(program)), os.path.getsize(sys.executable)],
        "system": [platform.machine(), os.uname().release, os.cpu_count(), platform.libc_ver()],
        "text": [sys.getfilesystemencoding(), locale.setlocale(locale.LC_ALL, "")],
        "hashes": sorted(hashlib.algorithms_available),
        "sysconfig": zlib.crc32(repr(sorted(sysconfig.get_config_vars().items())).encode()),
    }


if __name__ == "__main__":
    import json

    print(json.dumps(describe()))
