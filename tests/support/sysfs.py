"""A sysfs and a /dev that show TPU chips, in as much detail as libtpu reads."""

# Each generation's device id, subsystem id and revision.
PCI_IDS = {
    "v2": ("0x0027", "0x004e", "0x00"),
    "v3": ("0x0027", "0x004f", "0x00"),
    "v4": ("0x005e", "0x0050", "0x10"),
    "v5e": ("0x0063", "0x00af", "0x00"),
    "v5p": ("0x0062", "0x00ad", "0x00"),
    "v6e": ("0x006f", "0x00d1", "0x00"),
    "v7x": ("0x0076", "0x00f2", "0x00"),
}
WITHOUT_VFIO = ("v2", "v3", "v4")


def _write(folder, **files):
    folder.mkdir(parents=True)
    for name, value in files.items():
        (folder / name).write_text(f"{value}\n")


def add_function(
    root, address, vendor, device, subsystem="0x0000", revision="0x00", kind="0xff0000"
):
    folder = root / "sys/bus/pci/devices" / address
    ids = {"vendor": vendor, "device": device, "subsystem_vendor": vendor, "class": kind}
    _write(folder, **ids, subsystem_device=subsystem, revision=revision, numa_node=0)
    return folder


def add_group(root, function, group):
    folder = root / f"sys/kernel/iommu_groups/{group}"
    _write(folder, reserved_regions="0x00000000fee00000 0x00000000feefffff msi")
    (folder / "devices").mkdir()
    (folder / "devices" / function.name).symlink_to(f"../../../../bus/pci/devices/{function.name}")
    (function / "iommu_group").symlink_to(f"../../../../kernel/iommu_groups/{group}")
    return root / f"dev/vfio/{group}"


def add_tpu(root, generation, chips, numbers=None, reachable=None):
    """Add chips whose device nodes have `numbers`, in PCI order. Only `reachable` nodes exist."""
    (root / "dev/vfio").mkdir(parents=True)
    (root / "dev/vfio/vfio").touch()
    add_function(root, "0000:00:01.0", "0x1ae0", "0x0042", kind="0x020000")  # A network card.
    add_function(root, "0000:00:02.0", "0x8086", PCI_IDS[generation][0])
    functions = range(2 if generation == "v7x" else 1)
    addresses = [f"0000:00:{chip + 4:02x}.{n}" for chip in range(chips) for n in functions]
    for address, number in zip(addresses, numbers or range(len(addresses)), strict=True):
        function = add_function(root, address, "0x1ae0", *PCI_IDS[generation])
        if generation in WITHOUT_VFIO:
            folder, node = root / f"sys/class/accel/accel{number}", root / f"dev/accel{number}"
            _write(folder, dev=f"1:{number}", pci_address=address)
            for name in ("device", address):
                (folder / name).symlink_to(f"../../../bus/pci/devices/{address}")
        else:
            node = add_group(root, function, number)
        if reachable is None or number in reachable:
            node.touch()
