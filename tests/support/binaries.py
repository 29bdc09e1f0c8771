"""Binaries of every kind of linkage, compiled from tiny sources."""

import struct
import subprocess

from support.scratch import need

CALL = "int cudaMalloc(void); int entry(void) { return cudaMalloc(); }"
PLAIN = "int entry(void) { return 0; }"
LOADER = '#include <dlfcn.h>\nvoid *entry(void) { return dlopen("%s", RTLD_NOW); }'


class Workshop:
    def __init__(self, folder):
        need("gcc", "g++", "ar", "strip", "objcopy", "readelf", "nm")
        self.folder = folder

    def run(self, *argv):
        done = subprocess.run(list(map(str, argv)), cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def compile(self, name, source, *flags, language="c"):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        source_file = self.folder / f"source.{language}"
        source_file.write_text(source)
        kind = "-c" if name.endswith(".o") else "-shared" if ".so" in name else "-pie"
        self.run("gcc", kind, "-fPIC", "-o", path, source_file, "-Wl,--no-as-needed", *flags)
        return path

    def runtime(self, soname, *flags):
        """Compile a tiny stand-in for the CUDA runtime, for sonames that no wheel has."""
        source = "int cudaMalloc(void) { return 0; } int cudaFutureCall(void) { return 0; }"
        return self.compile(f"runtimes/{soname}", source, f"-Wl,-soname,{soname}", *flags)

    def changed(self, path, change):
        path.write_bytes(change(bytearray(path.read_bytes())))
        return path


def without_section_headers(data):
    end = struct.unpack_from("<Q", data, 0x28)[0]
    data[0x28:0x30], data[0x3A:0x40] = bytes(8), bytes(6)
    return data[:end]


def foreign(bits, order, machine, needed, undefined):
    """A minimal shared library for a machine that we have no compiler for."""
    word = "Q" if bits == 64 else "I"
    header, segment, symbol = (64, 56, 24) if bits == 64 else (52, 32, 16)
    strings = b"\0%s\0%s\0" % (needed.encode(), undefined.encode())
    symbols = bytes(symbol) + struct.pack(f"{order}I", len(needed) + 2).ljust(symbol, b"\0")
    hashes = struct.pack(order + 5 * (word if machine == 22 else "I"), 1, 2, 0, 0, 0)
    start = header + 2 * segment
    tags = [5, start, 10, len(strings), 6, start + len(strings), 4, start + len(strings + symbols)]
    dynamic = struct.pack(order + 14 * word, *tags, 11, symbol, 1, 1, 0, 0)
    body = strings + symbols + hashes + dynamic
    size = start + len(body)
    data = b"\x7fELF" + bytes([bits // 32, 1 if order == "<" else 2, 1]).ljust(12, b"\0")
    data += struct.pack(
        f"{order}HHI3{word}I6H", 3, machine, 1, 0, header, 0, 0, header, segment, 2, 0, 0, 0
    )
    for kind, offset, length in ((1, 0, size), (2, size - len(dynamic), len(dynamic))):
        place = (offset, offset, offset, length, length)
        fields = (kind, 4, *place, 1) if bits == 64 else (kind, *place, 4, 1)
        data += struct.pack(order + ("II6Q" if bits == 64 else "8I"), *fields)
    return data + body
