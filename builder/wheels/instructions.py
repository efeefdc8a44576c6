"""Finds the instructions that an ARMv6 CPU with VFPv2 lacks, in 32-bit ARM code.

Attributes miss them after LTO, a `target` pragma or `.object_arch`. The patterns are the
encodings of the ARM Architecture Reference Manual.
"""

import heapq
import struct
from collections.abc import Iterable, Iterator, Mapping
from functools import cache

# Bit 31 comes first. `cccc` is any condition, which 1111 is not.
_NEWER = {
    "ARMv7": (
        "cccc 0011 0.00 .... .... .... .... ....",  # movw, movt
        "cccc 0111 110. .... .... .... .001 ....",  # bfc, bfi
        "cccc 0111 1.1. .... .... .... .101 ....",  # sbfx, ubfx
        "cccc 0110 1111 1111 .... 1111 0011 ....",  # rbit
        "cccc 0000 0110 .... .... .... 1001 ....",  # mls
        "cccc 0111 00.1 .... 1111 .... 0001 ....",  # sdiv, udiv
        "1111 0101 0111 1111 1111 0000 01.. ....",  # dsb, dmb, isb
        "1111 01.0 .101 .... 1111 .... .... ....",  # pli
        "1111 01.1 .001 .... 1111 .... .... ....",  # pldw
    ),
    "ARMv8": (
        "cccc 0001 1... .... .... 11.0 1001 ....",  # lda, stl, ldaex, stlex
        "cccc 0001 0..0 .... .... 00.0 0100 ....",  # crc32
        "cccc 1110 1.11 0110 .... 101. .1.0 ....",  # vrintr, vrintz
        "cccc 1110 1.11 0111 .... 101. 01.0 ....",  # vrintx
        "1111 1110 .... .... .... 101. ...0 ....",  # vsel, vmaxnm, vrinta, vcvta and the like
    ),
    "NEON": (
        "1111 001. .... .... .... .... .... ....",  # arithmetic
        "1111 0100 ...0 .... .... .... .... ....",  # vld1 to vst4
        "cccc 1110 1... .... .... 1011 ...1 ....",  # vdup, vmov.u8, vmov.u16
        "cccc 1110 .1.. .... .... 1011 ...1 ....",  # vmov.8
        "cccc 1110 .... .... .... 1011 ..11 ....",  # vmov.16
    ),
    "VFPv3": (
        "cccc 1110 1.11 .... .... 101. 0000 ....",  # vmov of a constant
        "cccc 1110 1.11 1.1. .... 101. .1.0 ....",  # vcvt of a fixed-point number
        "cccc 1110 1.11 001. .... 101. .1.0 ....",  # vcvtb, vcvtt
        # The rest name one of d16 to d31.
        "cccc 1101 .1.. .... .... 1011 .... ....",  # vldr, vstr, vpush
        "cccc 1100 11.. .... .... 1011 ..0. ....",  # vldm, vstm; not of all 16, as by an unwinder
        "cccc 1100 010. .... .... 1011 0011 ....",  # vmov to or from two registers
        "cccc 1110 .... .... .... 1011 1..1 ....",  # vmov.32
        "cccc 1110 01.. .... .... 1011 ...0 ....",  # vadd, vmul and the like
        "cccc 1110 0... .... .... 1011 1..0 ....",
        "cccc 1110 0... .... .... 1011 ..10 ....",
        "cccc 1110 1100 .... .... 1011 .0.0 ....",  # vdiv
        "cccc 1110 1111 000. .... 1011 .1.0 ....",  # vmov, vabs, vneg, vsqrt
        "cccc 1110 1111 1000 .... 1011 .1.0 ....",  # vcvt from an integer
        "cccc 1110 1111 0111 .... 1010 11.0 ....",  # vcvt from a float
    ),
    "VFPv4": (
        "cccc 1110 1.10 .... .... 101. ...0 ....",  # vfma, vfms
        "cccc 1110 1.01 .... .... 101. ...0 ....",  # vfnma, vfnms
    ),
}
_THUMB_2 = "Thumb-2"
_VENEERS = ((0xE59FC004, 0xE08CC00F, 0xE12FFF1C), (0xE59FC004, 0xE08FC00C, 0xE12FFF1C))
"""What the linker puts before Thumb code: ldr ip; add ip, pc; bx ip. The distance follows."""
_ALWAYS, _UNCONDITIONAL = 0xE, 0xF


class _Pattern:
    def __init__(self, bits: str) -> None:
        bits = bits.replace(" ", "")
        self.is_conditional = bits.startswith("c")
        self.mask = int("".join("1" if bit in "01" else "0" for bit in bits), 2)
        self.value = int("".join("1" if bit == "1" else "0" for bit in bits), 2)

    def matches(self, word: int) -> bool:
        is_excluded = self.is_conditional and word >> 28 == _UNCONDITIONAL
        return word & self.mask == self.value and not is_excluded


_BRANCH = _Pattern(".... 101. .... .... .... .... .... ....")
_JUMP = _Pattern("1110 1010 .... .... .... .... .... ....")
_JUMP_BY_TABLE = _Pattern("cccc 0000 1000 1111 1111 0001 0000 ....")
_LOAD_LITERAL = _Pattern("cccc 0101 ..01 1111 .... .... .... ....")
_LOAD_FLOAT_LITERAL = _Pattern("cccc 1101 ..01 1111 .... 101. .... ....")
_ADDRESS_OF_LITERAL = _Pattern("cccc 0010 1000 1111 .... .... .... ....")
_LEAVING = (
    _JUMP,
    _Pattern("1110 0001 0010 1111 1111 1111 0001 ...."),  # bx
    _Pattern("1110 100. ...1 .... 1... .... .... ...."),  # pop of pc
    _Pattern("1110 01.. .0.1 .... 1111 .... .... ...."),  # ldr pc
    _Pattern("1110 00.1 1010 0000 1111 .... .... ...."),  # mov pc
    _Pattern("1110 00.0 1000 .... 1111 .... .... ...."),  # add pc
    _Pattern("1110 0111 1111 .... .... .... 1111 ...."),  # udf
)


def in_marked_code(code: bytes, marks: Mapping[int, str]) -> set[str]:
    """Name the newer features of a section. `marks` say where `a`, `t` and `d` parts start.

    These are ARM code, Thumb code and data, as an unstripped file's mapping symbols have them.
    """
    words: set[int] = set()
    found: set[str] = set()
    starts = sorted(marks)
    for start, end in zip(starts, [*starts[1:], len(code)], strict=True):
        if marks[start] == "a":
            words.update(_units("I", code[start:end]))
        elif marks[start] == "t" and _has_thumb_2(_units("H", code[start:end])):
            found.add(_THUMB_2)
    return found | _features(words)


def in_reached_code(code: bytes, entries: Iterable[int]) -> set[str]:
    """Name the newer features of a stripped section, by following its branches from `entries`.

    An odd entry is that of Thumb code. What is loaded as a constant is data, and so is not read.
    """
    words, found = _units("I", code), set()
    reached: set[int] = set()
    data: set[int] = set()
    # Lowest first: a function's constants follow it, maybe straight after a call of abort().
    waiting = sorted(set(entries))
    while waiting:
        entry = heapq.heappop(waiting)
        if not 0 <= entry < len(code):
            continue
        if entry % 2:
            if _has_thumb_2(_until_it_leaves(code, entry - 1)):
                found.add(_THUMB_2)
            continue
        for index in range(entry // 4, len(words)):
            if index in reached or index in data:
                break
            reached.add(index)
            data.update(_constants(words[index], index))
            for destination in _destinations(words, index):
                heapq.heappush(waiting, destination)
            if words[index] >> 28 == _ALWAYS and _leaves(words[index]):
                break
    return found | _features({words[index] for index in reached - data})


def _units(kind: str, code: bytes) -> tuple[int, ...]:
    return struct.unpack_from(f"<{len(code) // struct.calcsize(kind)}{kind}", code)


def _features(words: Iterable[int]) -> set[str]:
    return {name for word in words for name, each in _candidates(word >> 20) if each.matches(word)}


@cache
def _candidates(top_bits: int) -> list[tuple[str, _Pattern]]:
    """Return the patterns that a word with these twelve top bits may match."""
    patterns = ((name, _Pattern(bits)) for name, rows in _NEWER.items() for bits in rows)
    return [(name, p) for name, p in patterns if top_bits & p.mask >> 20 == p.value >> 20]


def _leaves(word: int) -> bool:
    return any(word & pattern.mask == pattern.value for pattern in _LEAVING)


def _destinations(words: tuple[int, ...], index: int) -> Iterator[int]:
    """Yield the offsets to which an instruction may go, beside the next one."""
    word = words[index]
    if _BRANCH.matches(word):
        distance = (word & 0x7FFFFF) - (word & 0x800000)
        to_thumb = 1 + (word >> 23 & 2) if word >> 28 == _UNCONDITIONAL else 0
        yield 4 * (index + 2 + distance) + to_thumb
    elif words[index : index + 3] in _VENEERS and index + 3 < len(words):
        yield (4 * (index + 3) + words[index + 3]) & 0xFFFFFFFF
    elif _JUMP_BY_TABLE.matches(word):
        while (index := index + 1) < len(words) and _JUMP.matches(words[index]):
            yield 4 * index


def _constants(word: int, index: int) -> range:
    """Return the indexes of the words that an instruction takes as data."""
    if word >> 16 & 0xF != 0xF:  # It does not count from pc.
        return range(0)
    sign = 1 if word >> 23 & 1 else -1
    if _LOAD_LITERAL.matches(word):
        distance, length = sign * (word & 0xFFF) // 4, 1
    elif _LOAD_FLOAT_LITERAL.matches(word):
        distance, length = sign * (word & 0xFF), 1 + (word >> 8 & 1)
    elif _ADDRESS_OF_LITERAL.matches(word):
        distance, length = ((word & 0xFF) * 0x100000001 >> (word >> 7 & 0x1E) & 0xFFFFFFFF) // 4, 2
    else:
        return range(0)
    return range(index + 2 + distance, index + 2 + distance + length)


def _until_it_leaves(code: bytes, start: int) -> Iterator[int]:
    """Yield Thumb code up to its first return, jump or call, after which data may come."""
    for half in _units("H", code[start : start + 256]):
        yield half
        if half >> 8 == 0xBD or half >> 7 == 0x8E or half >> 11 in (0x1C, 0x1F):
            return


def _has_thumb_2(halves: Iterable[int]) -> bool:
    """Say whether Thumb code has cbz, it, or any 32-bit instruction other than a call."""
    rest = iter(halves)
    for half in rest:
        if half & 0xF500 == 0xB100 or (half >> 8 == 0xBF and half & 0xF):
            return True
        if half >> 11 > 0x1C and (half >> 11, next(rest, 0xC000) >> 14) != (0x1E, 3):
            return True
    return False
