"""A sysfs and a /dev that show TPU chips."""

PCI_IDS = {
    "v2": ("0x0027", "0x004e"),
    "v3": ("0x0027", "0x004f"),
    "v4": ("0x005e", "0x0000"),
    "v5e": ("0x0063", "0x0000"),
    "v5p": ("0x0062", "0x0000"),
    "v6e": ("0x006f", "0x0000"),
    "v7x": ("0x0076", "0x0000"),
}


def add_function(root, address, vendor, device, subsystem="0x0000"):
    folder = root / "sys/bus/pci/devices" / address
    folder.mkdir(parents=True)
    for name, value in (("vendor", vendor), ("device", device), ("subsystem_device", subsystem)):
        (folder / name).write_text(value + "\n")
    return folder


def add_tpu(root, generation, chips):
    (root / "dev/vfio").mkdir(parents=True)
    add_function(root, "0000:00:01.0", "0x1ae0", "0x0042")  # Google's network card.
    add_function(root, "0000:00:02.0", "0x8086", PCI_IDS[generation][0])
    group = 99  # Groups run against the PCI order.
    for chip in range(chips):
        for function in range(2 if generation == "v7x" else 1):
            address = f"0000:00:{chip + 4:02x}.{function}"
            folder = add_function(root, address, "0x1ae0", *PCI_IDS[generation])
            if generation in ("v2", "v3", "v4"):
                (root / f"dev/accel{chip}").touch()
            else:
                (folder / "iommu_group").symlink_to(f"../../../kernel/iommu_groups/{group}")
                (root / f"dev/vfio/{group}").touch()
                group -= 1
