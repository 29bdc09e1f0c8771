"""`doctor`: what this machine has, who holds it, and which settings are in effect."""

import dataclasses
import json
import os
from typing import Any

from accelci import config, log, redact
from accelci.config.values import key_name
from accelci.errors import Unavailable
from accelci.hardware import gpu, tpu
from accelci.hardware.machine import Machine


def doctor(project: config.Project, as_json: bool) -> None:
    facts: dict[str, Any] = {
        **_hardware(tpu.detect(project.sysroot, project.settings.tpu_pci_ids)),
        "host": dataclasses.asdict(Machine.detect(project.sysroot)),
        "ci": log.ci_provider(),
        "visible": {n: os.environ.get(n) for n in ("TPU_VISIBLE_CHIPS", "CUDA_VISIBLE_DEVICES")},
        "settings": {
            key_name(name): {"value": _without_secrets(name, value), "origin": project.origin(name)}
            for name, value in dataclasses.asdict(project.settings).items()
        },
    }
    if as_json:
        print(json.dumps(facts, indent=1, default=str))
    else:
        _show(facts)


def _hardware(found: tpu.Tpu | None) -> dict[str, Any]:
    if found:
        chips, generation = len(found.chips), found.generation
        nodes = [node for chip in found.chips for node in chip.nodes]
        return {
            "accelerator": _accelerator(
                "tpu", generation.name, found.name, chips, generation.devices_per_chip
            ),
            "holders": [dataclasses.asdict(holder) for holder in tpu.holders(found.chips)],
            "notes": [
                f"{n} cannot be opened." for n in nodes if not os.access(n, os.R_OK | os.W_OK)
            ],
        }
    try:
        gpus = gpu.detect()
        notes = [f"GPU {g.index}: {g.name}, {g.memory >> 20} MiB, {g.uuid}" for g in gpus]
    except Unavailable as error:
        gpus, notes = [], [str(error)]
    name = gpus[0].name if gpus else None
    accelerator = _accelerator("cuda" if gpus else "none", name, name, len(gpus), 1)
    return {"accelerator": accelerator, "holders": [], "notes": ["No TPU was found.", *notes]}


def _accelerator(
    kind: str, generation: str | None, name: str | None, chips: int, per_chip: int
) -> dict[str, object]:
    return {
        "kind": kind,
        "generation": generation,
        "type": name,
        "chips": chips,
        "devices": chips * per_chip,
    }


def _without_secrets(name: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_secrets(key, item) for key, item in value.items()}
    if isinstance(value, tuple):
        if all(isinstance(item, str) for item in value):
            return redact.arguments(value)
        return [_without_secrets("", item) for item in value]
    if isinstance(value, str):
        return "****" if name.isupper() and redact.is_secret(name) else redact.urls(value)
    return value


def _show(facts: dict[str, Any]) -> None:
    found = facts["accelerator"]
    what = f" {found['type']}, {found['chips']} chips, {found['devices']} JAX devices"
    log.info(f"Accelerator: {found['kind']}{what if found['chips'] else ''}")
    masks = [f"{name}={value}" for name, value in facts["visible"].items() if value is not None]
    for line in (*facts["notes"], *masks, *(tpu.Holder(**holder) for holder in facts["holders"])):
        log.info(f"  {line}")
    log.info(f"Host: {facts['host']['cpus']} CPUs, {facts['host']['memory'] / 2**30:.1f} GiB")
    log.info(f"CI: {facts['ci'] or 'no'}\nSettings:")
    rows = []
    for key, setting in facts["settings"].items():
        value = setting["value"]
        named_tables = isinstance(value, dict) and any(isinstance(v, dict) for v in value.values())
        rows.append(
            (
                key,
                setting["origin"],
                json.dumps(list(value) if named_tables else value, default=str),
            )
        )
    log.table(rows)
