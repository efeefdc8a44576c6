"""Numbers on the twin: floats round as on ARM, and what might differ falls back to QEMU."""

from __future__ import annotations

import sys

from .fallback import fall_back_to_qemu
from .wrapping import after_import, wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PAGE = 4096
_READ_AND_WRITE = 3
_ROUND_TO_DOUBLE = 0x27F
_LARGEST_EXPONENT = 1100
_TYPE_FLAGS, _IMMUTABLE = 84, 1 << 8  # The place of tp_flags in a 32-bit type, and one of them.


def c_type(ctypes: Any, code: str) -> Any:
    return type("c", (ctypes._SimpleCData,), {"_type_": code})


def c_call(ctypes: Any, library: str, name: str, *arguments: int) -> int:
    return int(ctypes.call_function(ctypes.dlsym(ctypes.dlopen(library), name), arguments))


def install(ctypes: Any, facts: dict[str, Any]) -> None:
    if sys.maxsize < 2**32:
        _round_once(ctypes)
        after_import("_struct", lambda module: _guard_struct(ctypes, module))
    guard_libm(ctypes, facts, "")
    after_import("_sqlite3", lambda _: fall_back_to_qemu("uses SQLite, whose floats differ on x86"))


def _round_once(ctypes: Any) -> None:
    """Make the x87 round to 53 bits at once. It would round to 64, and then again."""
    environment = (c_type(ctypes, "H") * 32)()
    c_call(ctypes, "libm.so.6", "fegetenv", ctypes.addressof(environment))
    environment[0] = _ROUND_TO_DOUBLE
    c_call(ctypes, "libm.so.6", "fesetenv", ctypes.addressof(environment))


def guard_libm(ctypes: Any, facts: dict[str, Any], module: str) -> None:
    """Point a module's calls of libm, or the interpreter's, at `_answer`.

    No other place sees every `x ** y`.
    """
    if not (slots := facts["libm_slots"][module]):
        return
    double, address = c_type(ctypes, "d"), c_type(ctypes, "L")
    signature = {"_argtypes_": (double, double), "_restype_": double, "_flags_": 1}
    function = type("function", (ctypes.CFuncPtr,), signature)
    anchor = f"PyInit_{module}" if module else "Py_Initialize"
    base = ctypes.dlsym(ctypes.dlopen(facts["own_extensions"].get(module)), anchor)
    known, libc = facts["libm"], ctypes.dlopen("libc.so.6")
    integer = c_type(ctypes, "i")
    signature = {"_argtypes_": (address, address, integer), "_restype_": integer, "_flags_": 1}
    mprotect = type("mprotect", (ctypes.CFuncPtr,), signature)(ctypes.dlsym(libc, "mprotect"))
    for name, offset in slots:
        trap = function(lambda x, y, name=name: _answer(known, name, x, y))
        ctypes.Py_INCREF(trap)  # It must outlive the interpreter's shutdown.
        slot = (base + offset) & (2 * sys.maxsize + 1)
        mprotect(slot - slot % _PAGE, _PAGE, _READ_AND_WRITE)
        address.from_address(slot).value = address.from_address(ctypes.addressof(trap)).value


def _answer(known: dict[str, float], name: str, x: float, y: float) -> float:
    """Return what the target's libm would, where that is known."""
    answer = None
    try:
        answer = _power(x, y) if name == "pow" else known.get(f"{name} {x.hex()}")
    finally:
        if answer is None:
            fall_back_to_qemu(
                f"calls {name}() of the maths library, whose last digit differs on ARM"
            )
    return answer


def _power(x: float, y: float) -> float | None:
    """Return `x ** y` for a whole `y`, if it is so far from a tie that glibc rounds it right."""
    if not y.is_integer() or abs(y) > _LARGEST_EXPONENT or not x:
        return None
    top, bottom = (part ** int(abs(y)) for part in x.as_integer_ratio()[:: 1 if y >= 0 else -1])
    # glibc's pow is within 0.55 of a unit in the last place, and this margin is at least 0.125.
    low, high = (top * (2**55 + sign) / (bottom * 2**55) for sign in (-1, 1))
    return low if low == high and abs(low) >= sys.float_info.min else None


def _guard_struct(ctypes: Any, module: Any) -> None:
    """Fall back to QEMU for a native layout in which i386 aligns 8 bytes to 4."""
    size = module.calcsize

    def check(layout: Any) -> None:
        text = layout.decode("latin-1") if isinstance(layout, bytes) else layout
        if isinstance(text, str) and not text.startswith(("<", ">", "!", "=")):
            size(text)
            starts = (text[:at].rstrip("0123456789") for at, c in enumerate(text) if c in "dqQ")
            if any(size(f"{before}0d") % 8 for before in starts):
                fall_back_to_qemu(f"asks for the native struct layout {text!r}")

    def call(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        check(arguments[0] if arguments else None)
        return function(*arguments, **keywords)

    class Struct(module.Struct):  # type: ignore[misc]
        __module__, __qualname__, __slots__ = "_struct", "Struct", ()

        def __init__(self, format: Any) -> None:
            check(format)
            super().__init__(format)

    flags = c_type(ctypes, "L").from_address(id(Struct) + _TYPE_FLAGS)
    flags.value |= module.Struct.__flags__ & _IMMUTABLE
    wrap(module, "calcsize iter_unpack pack pack_into unpack unpack_from", call)
    module.Struct = Struct
