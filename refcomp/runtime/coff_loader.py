"""Windows's object files into this process, on x86-64.

Neither of LLVM's loaders takes them: one cannot call a DLL that lies over 2 GB away, and the other
aborts at a negative offset. Here all the objects go into one block of memory,

    code and constants | a jump to each function of a DLL | on pages of their own, variables

so that every distance within it fits in 32 bits.
"""

import mmap
import struct
from collections.abc import Sequence

import numpy as np

from refcomp.errors import FormatError, UnsupportedError
from refcomp.runtime import system
from refcomp.runtime.aligned_arrays import address_of
from refcomp.runtime.formats import coff

_JUMP = struct.Struct("<6s2xQ")  # an instruction that jumps to the address which follows it
_JUMP_INSTRUCTION, _ADDRESS_IN_JUMP = b"\xff\x25\x02\0\0\0", 8
_WRITABLE, _NOT_LOADED, _TOO_MANY_RELOCATIONS = 1 << 31, 1 << 25 | 1 << 11, 1 << 24
_ABSOLUTE, _FROM_BLOCK, _FROM_NEXT_INSTRUCTION = 1, 3, range(4, 10)  # the kinds of relocation

Starts = dict[tuple[int, int], int]  # in the block, by the numbers of an object and its section


def link(objects: Sequence[bytes]) -> tuple[memoryview, dict[str, int]]:
    """The memory that holds `objects`, and the address of each of their external symbols."""
    if any(code[:2] != coff.X86_64 for code in objects):
        raise UnsupportedError("on Windows, refcomp runs only code for x86-64: use such a Python")
    sections = {
        (owner, number): section
        for owner, code in enumerate(objects)
        for number, section in enumerate(coff.sections(code), 1)
        if not section.flags & _NOT_LOADED
    }
    symbols = [coff.symbols(code) for code in objects]
    needed = {s.name for table in symbols for s in table.values() if not s.section}
    needed -= {s.name for table in symbols for s in table.values() if s.section and s.is_external}
    needed.discard("_fltused")  # which only tells Microsoft's linker that there are floats

    starts: Starts = {}
    jumps = _lay_out({k: s for k, s in sections.items() if not s.flags & _WRITABLE}, 0, starts)
    variables = _rounded_up(jumps + len(needed) * _JUMP.size, mmap.PAGESIZE)
    end = _lay_out({k: s for k, s in sections.items() if s.flags & _WRITABLE}, variables, starts)
    block = system.windows_pages(end + 1)
    base = address_of(np.frombuffer(block, np.uint8))

    named = {name: jumps + number * _JUMP.size for number, name in enumerate(sorted(needed))}
    for name, place in named.items():
        if not (address := system.windows_function(name.removeprefix("__imp_"))):
            raise FormatError(f"the object code cannot be linked: nothing defines {name}")
        _JUMP.pack_into(block, place, _JUMP_INSTRUCTION, address)
        named[name] += _ADDRESS_IN_JUMP * name.startswith("__imp_")  # which names a pointer
    for owner, table in enumerate(symbols):
        for symbol in table.values():
            if symbol.is_external and (owner, symbol.section) in starts:
                named.setdefault(symbol.name, starts[owner, symbol.section] + symbol.offset)

    for (owner, number), section in sections.items():
        code, start = objects[owner], starts[owner, number]
        if section.flags & _TOO_MANY_RELOCATIONS:
            raise FormatError("the object code cannot be linked: it has too many relocations")
        if section.offset:
            block[start : start + section.size] = code[
                section.offset : section.offset + section.size
            ]
        for offset, which, kind in coff.relocations(code, section):
            name, home, within, is_external = symbols[owner][which]
            target = named[name] if is_external or not home else starts[owner, home] + within
            _relocate(block, base, start + offset, target, kind)
    system.make_executable(base, variables)
    return block, {name: base + place for name, place in named.items()}


def _lay_out(sections: dict[tuple[int, int], coff.Section], place: int, starts: Starts) -> int:
    """Put `sections` one after another from `place` on, and give where they end."""
    for key, section in sections.items():
        starts[key] = _rounded_up(place, max(16, 1 << (section.flags >> 20 & 15) >> 1))
        place = starts[key] + section.size
    return _rounded_up(place, 16)


def _rounded_up(place: int, alignment: int) -> int:
    return place + -place % alignment


def _relocate(block: memoryview, base: int, place: int, target: int, kind: int) -> None:
    """Add the address of `target` to the number at `place`. Both are offsets in `block`."""
    if kind == _ABSOLUTE:
        form, address = "<q", base + target
    elif kind == _FROM_BLOCK:
        form, address = "<i", target
    elif kind in _FROM_NEXT_INSTRUCTION:  # whose number is the distance from `place` to there
        form, address = "<i", target - place - kind
    else:
        raise FormatError(f"the object code cannot be linked: it has a relocation of kind {kind}")
    struct.pack_into(form, block, place, struct.unpack_from(form, block, place)[0] + address)
