"""Tiny wheels, and real ones under a nightly's version."""

import base64
import copy
import hashlib
import re
import struct
import zipfile


def _record_line(name, data):
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(data)}"


def tiny(folder, name, version, requires=(), tag="py3-none-any", python=None, body=""):
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    headers = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    headers += [f"Requires-Python: {python}"] if python else []
    extras = set(re.findall(r"extra == '([\w-]+)'", " ".join(requires)))
    headers += [f"Provides-Extra: {extra}" for extra in sorted(extras)]
    headers += [f"Requires-Dist: {requirement}" for requirement in requires]
    content = {
        f"{module}/__init__.py": body,
        f"{info}/METADATA": "\n".join(headers) + "\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    lines = [_record_line(path, text.encode()) for path, text in content.items()]
    content[f"{info}/RECORD"] = "\n".join([*lines, f"{info}/RECORD,,"]) + "\n"
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{module}-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for member, text in content.items():
            archive.writestr(zipfile.ZipInfo(member), text)
    return path


def reversioned(wheel, version, folder):
    """A copy under another version. Its libraries are copied without being inflated."""
    name, old, tags = wheel.name.split("-", 2)
    old_info, new_info = f"{name}-{old}.dist-info/", f"{name}-{version}.dist-info/"
    path = folder / f"{name}-{version}-{tags}"
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(wheel) as source, zipfile.ZipFile(path, "w") as target:
        changed = {}
        for member in source.infolist():
            if member.filename.startswith(old_info) or member.filename == f"{name}/version.py":
                changed[member.filename.replace(old_info, new_info)] = source.read(member)
            else:
                _copy_raw(source, member, target)
        record = changed.pop(f"{new_info}RECORD").decode().splitlines()
        record = [line for line in record if not line.startswith((old_info, f"{name}/version.py"))]
        for member, data in changed.items():
            stated = rb"(?m)^(Version: |_release_version: str = ')" + re.escape(old.encode())
            data = re.sub(stated, rb"\g<1>" + version.encode(), data)
            target.writestr(member, data)
            record.append(_record_line(member, data))
        target.writestr(f"{new_info}RECORD", "\n".join([*record, f"{new_info}RECORD,,"]) + "\n")
    return path


def _copy_raw(source, member, target):
    source.fp.seek(member.header_offset + 26)
    source.fp.seek(sum(struct.unpack("<HH", source.fp.read(4))), 1)
    member = copy.copy(member)
    member.header_offset, member.extra = target.fp.tell(), b""
    member.flag_bits &= ~0x08  # The sizes are in the header, not after the data.
    target.fp.write(member.FileHeader() + source.fp.read(member.compress_size))
    target.filelist.append(member)
    target.start_dir = target.fp.tell()
