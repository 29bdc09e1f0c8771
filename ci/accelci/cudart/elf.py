"""Parse ELF files of any class and byte order. Linked files are read as the loader reads them."""

import array
import itertools
import struct
import sys
from collections.abc import Iterator, Set
from typing import NamedTuple

from accelci.cudart.window import Damaged, Window

MAGIC = b"\x7fELF"
ET_REL, ET_EXEC, ET_DYN = 1, 2, 3
EM_S390 = 22
PT_LOAD, PT_DYNAMIC = 1, 2
SHT_PROGBITS, SHT_SYMTAB, SHT_STRTAB, SHT_NOBITS = 1, 2, 3, 8
SHF_ALLOC, SHF_EXECINSTR = 2, 4
DT_NEEDED, DT_PLTRELSZ, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_RELA, DT_RELASZ = 1, 2, 4, 5, 6, 7, 8
DT_STRSZ, DT_SONAME, DT_RPATH, DT_REL, DT_RELSZ, DT_PLTREL = 10, 14, 15, 17, 18, 20
DT_JMPREL, DT_RUNPATH = 23, 29
DT_GNU_HASH, DT_VERSYM, DT_VERNEED = 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFFE
_SYMBOLS_AT_ONCE = 2**16


class Segment(NamedTuple):
    kind: int
    address: int
    content: Window


class Section(NamedTuple):
    name: str
    kind: int
    flags: int
    link: int
    content: Window


class Elf:
    def __init__(self, file: Window) -> None:
        self.file = file
        magic, size_class, order = file.unpack("4sBB", 0, "the ELF header")
        if magic != MAGIC or size_class not in (1, 2) or order not in (1, 2):
            raise Damaged("corrupt: not an ELF header")
        self.is_64 = size_class == 2
        self.symbol_size = 24 if self.is_64 else 16
        self.order = "<" if order == 1 else ">"
        header = file.unpack(self.layout("HH4x3I6x5H", "HH4x3Q6x5H"), 16, "the ELF header")
        self.kind, self.machine, _, self._phoff, self._shoff = header[:5]
        self._phsize, self._phnum, self._shsize, self._shnum, self._shstrndx = header[5:]
        self.abi = (size_class, order, self.machine)

    def layout(self, for_32: str, for_64: str | None = None) -> str:
        return self.order + (for_64 if self.is_64 and for_64 else for_32)

    def _table(self, offset: int, count: int, width: int, layout: str, what: str) -> Window:
        if width != struct.calcsize(layout):
            raise Damaged(f"corrupt: {what} has entries of {width} bytes")
        return self.file.part(offset, count * width, what)

    def segments(self) -> list[Segment]:
        layout = self.layout("III4xI12x", "I4xQQ8xQ16x")
        table = self._table(self._phoff, self._phnum, self._phsize, layout, "the segment table")
        return [
            Segment(kind, address, self.file.part(offset if size else 0, size, "a segment"))
            for kind, offset, address, size in table.rows(layout)
            if kind in (PT_LOAD, PT_DYNAMIC)
        ]

    def sections(self) -> list[Section]:
        if not self._shoff:
            return []
        layout, what = self.layout("III4xIII12x", "IIQ8xQQI20x"), "the section table"
        # With very many sections, their count and the names' index move into section 0.
        *_, count, names_index = self.file.unpack(layout, self._shoff, what)
        count = self._shnum or count
        names_index = names_index if self._shstrndx == 0xFFFF else self._shstrndx
        rows = list(self._table(self._shoff, count, self._shsize, layout, what).rows(layout))
        if not rows:
            return []
        if names_index >= count:
            raise Damaged("corrupt: the sections have no names")
        names = self.file.part(rows[names_index][3], rows[names_index][4], "the section names")
        empty = self.file.part(0, 0, "")
        return [
            Section(
                names.string(name) if names_index else "",
                kind,
                flags,
                link,
                empty if kind in (0, SHT_NOBITS) else self.file.part(offset, size, "a section"),
            )
            for name, kind, flags, offset, size, link in rows
        ]

    def symbols(self, table: Window) -> Iterator[tuple[int, ...]]:
        """Yield each symbol's name offset, `info` byte and section, which is 0 if undefined."""
        return table.rows(self.layout("I8xBxH", "IBxH16x"))

    def symbols_named(
        self, table: Window, wanted: Set[int], limit: int
    ) -> Iterator[tuple[int, ...]]:
        """Yield the symbols whose name is at a wanted offset."""
        width = self.symbol_size
        for start in range(0, table.size - table.size % width, width * _SYMBOLS_AT_ONCE):
            count = min(_SYMBOLS_AT_ONCE, (table.size - start) // width)
            # For speed, read only the column of name offsets.
            offsets = array.array("I", table.read(start, count * width))[:: width // 4]
            if (self.order == "<") != (sys.byteorder == "little"):
                offsets.byteswap()
            if max(offsets) >= max(limit, 1):
                raise Damaged("corrupt: a symbol's name lies outside the string table")
            for row in itertools.compress(range(count), map(wanted.__contains__, offsets)):
                yield from self.symbols(table.part(start + row * width, width, "a symbol"))


class Dynamic:
    """The dynamic segment, which a linked file has even without section headers."""

    def __init__(self, elf: Elf, segments: list[Segment], content: Window) -> None:
        self._elf = elf
        self._loads = [segment for segment in segments if segment.kind == PT_LOAD]
        self._tags: dict[int, list[int]] = {}
        if not content.size:
            raise Damaged("a split debug file, or corrupt: its dynamic segment is empty")
        for tag, value in content.rows(elf.layout("II", "QQ")):
            if not tag:
                break
            self._tags.setdefault(tag, []).append(value)
        else:
            raise Damaged("corrupt: the dynamic segment has no end")
        self.strings = self._at(DT_STRTAB).part(0, self._value(DT_STRSZ), "the string table")

    def _value(self, tag: int) -> int:
        if tag not in self._tags:
            raise Damaged(f"corrupt: the dynamic segment lacks tag {tag:#x}")
        return self._tags[tag][-1]

    def _at(self, tag: int) -> Window:
        """Return the bytes from the address in a tag to the end of its segment."""
        for load in self._loads:
            offset = self._value(tag) - load.address
            if 0 <= offset < load.content.size:
                return load.content.part(offset, load.content.size - offset, "a table")
        raise Damaged(f"corrupt: dynamic tag {tag:#x} points outside the file")

    def names(self, tag: int) -> tuple[str, ...]:
        return tuple(map(self.strings.string, self._tags.get(tag, ())))

    def symbol_table(self) -> Window:
        size = self._symbol_count() * self._elf.symbol_size
        return self._at(DT_SYMTAB).part(0, size, "the symbol table")

    def _symbol_count(self) -> int:
        elf, what = self._elf, "the hash table"
        if DT_GNU_HASH in self._tags:
            table = self._at(DT_GNU_HASH)
            buckets, first, bloom_words = table.unpack(elf.layout("III"), 0, what)
            start = 16 + bloom_words * (8 if elf.is_64 else 4)
            (last,) = max(table.part(start, buckets * 4, what).rows(elf.layout("I")), default=(0,))
            if last >= max(first, 1):
                chains = start + (buckets - first) * 4
                while not table.unpack(elf.layout("I"), chains + last * 4, what)[0] & 1:
                    last += 1
                return int(last + 1)
        if DT_HASH in self._tags:
            layout = elf.layout("II", "QQ" if elf.machine == EM_S390 else "II")
            return int(self._at(DT_HASH).unpack(layout, 0, what)[1])
        # A file that exports nothing has an empty GNU hash table, which gives no count.
        return max(self._relocated_symbols(), default=0) + 1

    def _relocated_symbols(self) -> Iterator[int]:
        for tag, size_tag in ((DT_RELA, DT_RELASZ), (DT_REL, DT_RELSZ), (DT_JMPREL, DT_PLTRELSZ)):
            if tag in self._tags and self._value(size_tag):
                has_addend = (self._value(DT_PLTREL) if tag == DT_JMPREL else tag) == DT_RELA
                if has_addend:
                    layout = self._elf.layout("4xI4x", "8xQ8x")
                else:
                    layout = self._elf.layout("4xI", "8xQ")
                table = self._at(tag).part(0, self._value(size_tag), "the relocations")
                yield from (
                    info >> (32 if self._elf.is_64 else 8) for (info,) in table.rows(layout)
                )

    def version_files(self) -> dict[int, str]:
        """Return, for each version index, the library that the version is needed from."""
        if DT_VERNEED not in self._tags:
            return {}
        table, offset, files, what = self._at(DT_VERNEED), 0, {}, "a version record"
        while True:
            count, file, entry, following = table.unpack(self._elf.layout("2xHIII"), offset, what)
            entry += offset
            for _ in range(count):
                index, step = table.unpack(self._elf.layout("6xH4xI"), entry, what)
                if index & 0x7FFF in files:
                    raise Damaged("corrupt: two version records have one index")
                files[index & 0x7FFF] = self.strings.string(file)
                entry += step
            if not following:
                return files
            offset += following

    def version_index(self, symbol: int) -> int:
        if DT_VERSYM not in self._tags:
            return 0
        (index,) = self._at(DT_VERSYM).unpack(self._elf.layout("H"), symbol * 2, "a version")
        return int(index & 0x7FFF)
