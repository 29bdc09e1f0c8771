"""A small copy of JAX's releases and nightlies: real metadata shapes, no code."""

import datetime

TODAY = datetime.datetime.now(datetime.timezone.utc).date()
# The code of a JAX that only says that it has a TPU, with the chips that it may see.
WITH_TPU = """
import os
from types import SimpleNamespace as Thing
def local_devices():
    chips = os.environ.get("TPU_VISIBLE_CHIPS") or os.environ.get("TOY_CHIPS", "0")
    device = Thing(platform="tpu", device_kind="toy", client=Thing(platform_version="toy"))
    return [device for _ in chips.split(",")]
"""


def stamp(days_ago):
    return f"{TODAY - datetime.timedelta(days=days_ago):%Y%m%d}"


def jax_requires(version, libtpu):
    plugin = "jax-cuda{0}-plugin[with-cuda]<={1}; extra == 'cuda{0}'"
    tpu = f"libtpu=={libtpu}.*; extra == 'tpu'"
    return [f"jaxlib<={version}", tpu, plugin.format(12, version), plugin.format(13, version)]


def add_plugins(index, version, **details):
    for cuda in (12, 13):
        needs = [f"jax-cuda{cuda}-pjrt=={version}", "cublas; extra == 'with-cuda'"]
        index.add(f"jax-cuda{cuda}-plugin", version, needs, **details)
        index.add(f"jax-cuda{cuda}-pjrt", version, **details)


def add_releases(index):
    for name, version in (
        ("pytest", "9.0"),
        ("pytest-xdist", "3.9"),
        ("cublas", "1.0"),
        ("six", "1.0"),
    ):
        index.add(name, version, uploaded="2025-01-01")
    index.add("six", "2.0rc1", uploaded="2025-02-01")
    for version, libtpu, day in (
        ("0.8.0", "0.0.20", "2025-06-01"),
        ("0.9.0", "0.0.30", "2025-12-01"),
    ):
        index.add("jax", version, jax_requires(version, libtpu), day)
        index.add("jaxlib", version, uploaded=day)
        add_plugins(index, version, uploaded=day)
    for version, day in {
        "0.0.10": "2025-01-01",
        "0.0.20": "2025-05-30",
        "0.0.25": "2025-09-08",  # Twelve weeks before jaxlib 0.9.0, to the day.
        "0.0.20.1": "2025-09-07",
        "0.0.26": "2025-09-09",
        "0.0.30": "2025-11-30",
        "0.0.31": "2025-12-10",
    }.items():
        index.add("libtpu", version, uploaded=day)


def add_nightly(index, days_ago, without=(), body=""):
    version = f"0.9.1.dev{stamp(days_ago)}"
    index.add("jax", version, jax_requires("0.9.1", "0.0.30"), body=body)
    add_plugins(index, version)
    for name, own in (("jaxlib", version), ("libtpu", f"0.0.32.dev{stamp(days_ago)}+nightly")):
        index.add(name, own, tag="cp27-cp27m-win32" if name in without else "py3-none-any")
    return version
