"""Read how one binary uses the CUDA runtime, without loading or running it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from accelci.cudart import archive, elf, names
from accelci.cudart.window import Damaged, Window, mapped

# Undocumented, but present in every runtime from 11.8 to 13.5, even when stripped.
FINGERPRINT = b"/cudart.shm."
FOREIGN_MAGICS = {b"BC\xc0\xde": "LLVM bitcode", b"\xcf\xfa\xed\xfe": "Mach-O"}
DEVICE_MACHINES = (190, 224)  # The ELF machine numbers of NVIDIA and AMD GPU code.

_LIKE_THE_RUNTIME = re.compile(rb"cuda[A-Z]")
_LIBRARY_NAME = re.compile(rb"libcudart\.so(\.\d+)*(?=\0)")
_WEAK = 2
_STUB_SOURCE = b"cudart_stub.cc"
_LTO_MARK = "__gnu_lto_slim"
_NO_STRINGS = (".nv_fatbin", "__nv_relfatbin", ".eh_frame", ".eh_frame_hdr", ".gcc_except_table")


@dataclass
class Facts:
    is_linked: bool = False  # Objects and static archives are not linked.
    abi: tuple[int, int, int] | None = None
    soname: str | None = None
    needed: tuple[str, ...] = ()
    rpath: tuple[str, ...] = ()
    runpath: tuple[str, ...] = ()
    versioned: set[str] = field(default_factory=set)  # Runtimes named in the version records.
    calls: set[str] = field(default_factory=set)  # Undefined symbols of the runtime.
    # Undefined symbols that are only named like the runtime's.
    lookalikes: set[str] = field(default_factory=set)
    optional: set[str] = field(default_factory=set)  # Undefined but weak, so they may be missing.
    defines: set[str] = field(default_factory=set)
    embeds_runtime: bool = False
    imports_dlopen: bool = False
    dlopen_names: set[str] = field(default_factory=set)
    # The file has XLA's forwarders, which build the library's name at run time.
    has_stub: bool = False
    damage: str | None = None  # Why the other facts may be incomplete.


def read(path: Path, *, as_dependency: bool = False) -> Facts:
    facts = Facts()
    try:
        with mapped(path) as file:
            if file.read(0, 8) in archive.MAGICS:
                _read_archive(file, path.parent, facts)
            elif file.read(0, 4) == elf.MAGIC:
                _read_elf(elf.Elf(file), facts, as_dependency)
            else:
                raise Damaged(
                    f"not an ELF file but {FOREIGN_MAGICS.get(file.read(0, 4), 'other data')}"
                )
    except Damaged as error:
        facts.damage = str(error)
    except (OSError, ValueError) as error:
        facts.damage = f"unreadable: {getattr(error, 'strerror', None) or error}"
    facts.calls -= facts.defines
    facts.lookalikes -= facts.defines
    return facts


def _read_archive(file: Window, folder: Path, facts: Facts) -> None:
    for name, member in archive.members(file, folder):
        try:
            if member.read(0, 4) == elf.MAGIC:
                _read_elf(elf.Elf(member), facts, as_dependency=False)
            elif name.endswith((".o", ".obj", ".a")) or member.read(0, 4) in FOREIGN_MAGICS:
                raise Damaged(FOREIGN_MAGICS.get(member.read(0, 4), "not an ELF object"))
        except Damaged as error:  # The other members may still show a violation.
            facts.damage = facts.damage or f"member {name}: {error}"


def _read_elf(file: elf.Elf, facts: Facts, as_dependency: bool) -> None:
    facts.abi = file.abi
    if file.kind == elf.ET_REL:
        _read_object(file, facts)
        return
    segments = file.segments() if file.kind in (elf.ET_EXEC, elf.ET_DYN) else []
    loads = [segment.content for segment in segments if segment.kind == elf.PT_LOAD]
    dynamic = [segment.content for segment in segments if segment.kind == elf.PT_DYNAMIC]
    if not loads or (file.kind == elf.ET_DYN and not dynamic):
        raise Damaged("corrupt, or not a program, library or object")
    facts.is_linked = True
    if dynamic:
        _read_dynamic(file, elf.Dynamic(file, segments, dynamic[-1]), facts)
    if as_dependency:
        return
    try:
        sections = file.sections()
    except Damaged as error:
        sections, facts.damage = [], str(error)
    if any(s.name == ".text" and s.kind == elf.SHT_NOBITS for s in sections):
        raise Damaged("a split debug file, which holds no code")
    # Skipping code and GPU images is most of the speed.
    has_rodata = any(s.name == ".rodata" and s.content.size for s in sections)
    _scan(_data(sections) if has_rodata else loads, facts)
    if facts.imports_dlopen and not (facts.dlopen_names or facts.has_stub or facts.embeds_runtime):
        tables = (section.content for section in sections if section.kind == elf.SHT_STRTAB)
        facts.has_stub = any(any(table.find_all(_STUB_SOURCE)) for table in tables)


def _read_dynamic(file: elf.Elf, dynamic: elf.Dynamic, facts: Facts) -> None:
    facts.needed = dynamic.names(elf.DT_NEEDED)
    facts.soname = next(iter(dynamic.names(elf.DT_SONAME)), None)
    facts.rpath, facts.runpath = (
        tuple(folder for entry in dynamic.names(tag) for folder in entry.split(":"))
        for tag in (elf.DT_RPATH, elf.DT_RUNPATH)
    )
    runtimes = {i: name for i, name in dynamic.version_files().items() if names.is_runtime(name)}
    facts.versioned = set(runtimes.values())
    table = dynamic.symbol_table()
    _read_symbols(file, table, dynamic.strings, facts)
    if runtimes:
        for number, (name, _, section) in enumerate(file.symbols(table)):
            if not section and dynamic.version_index(number) in runtimes:
                facts.calls.add(dynamic.strings.string(name))
    facts.lookalikes -= facts.calls


def _read_object(file: elf.Elf, facts: Facts) -> None:
    sections = file.sections()
    if not sections:
        raise Damaged("corrupt: an object without sections")
    _scan(_data(sections), facts)
    for section in sections:
        if section.kind == elf.SHT_SYMTAB:
            if section.link >= len(sections):
                raise Damaged("corrupt: the symbols have no names")
            _read_symbols(file, section.content, sections[section.link].content, facts)


def _read_symbols(file: elf.Elf, table: Window, strings: Window, facts: Facts) -> None:
    wanted = _interesting_offsets(strings)
    for offset, info, section in file.symbols_named(table, wanted.keys(), strings.size):
        name = strings.string(offset).partition("@")[0]
        if name == _LTO_MARK:
            raise Damaged("a slim LTO object, which hides its calls; use -ffat-lto-objects")
        if wanted[offset] == "dlopen":
            facts.imports_dlopen |= name == "dlopen"
        elif not section:
            (facts.calls if name in names.runtime_symbols() else facts.lookalikes).add(name)
            if info >> 4 == _WEAK:
                facts.optional.add(name)
        elif info >> 4:  # The symbol is not local.
            facts.defines.add(name)


def _interesting_offsets(strings: Window) -> Mapping[int, str]:
    """Find each offset where a relevant name could start. Linkers let names share a suffix."""
    wanted = dict.fromkeys(strings.find_all(b"dlopen"), "dlopen")
    wanted |= dict.fromkeys(strings.find_all(_LTO_MARK.encode() + b"\0"), "lto")
    for offset in strings.search_all(_LIKE_THE_RUNTIME):
        wanted[offset] = "cuda"
        if offset >= 2 and strings.read(offset - 2, 2) == b"__":
            wanted[offset - 2] = "cuda"
    return wanted


def _data(sections: Iterable[elf.Section]) -> Iterable[Window]:
    for section in sections:
        is_data = section.flags & (elf.SHF_ALLOC | elf.SHF_EXECINSTR) == elf.SHF_ALLOC
        if is_data and section.kind == elf.SHT_PROGBITS and section.name not in _NO_STRINGS:
            yield section.content


def _scan(regions: Iterable[Window], facts: Facts) -> None:
    for region in regions:
        for offset in region.find_all(b"cudart"):
            text = region.read(max(offset - 3, 0), 48)
            facts.embeds_runtime |= FINGERPRINT in text
            facts.has_stub |= _STUB_SOURCE in text
            if match := _LIBRARY_NAME.match(text):
                facts.dlopen_names.add(match[0].decode())
