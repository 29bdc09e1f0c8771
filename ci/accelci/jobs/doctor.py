"""Show what the machine has, who holds it, and which settings are in effect."""

import dataclasses
import json
import os
from typing import Any

from accelci import ci_providers, config, log, redact
from accelci.accelerators import ACCELERATORS
from accelci.accelerators.interface import HardwareRequest, Inventory
from accelci.config.values import key_name
from accelci.hardware.machine import ChipHolder
from accelci.testrun import hardware
from accelci.testrun.options import RunOptions


def doctor(project: config.Project, as_json: bool) -> None:
    request = hardware.request(project, RunOptions(), os.environ)
    ci_name = "ci" if request.is_ci else None
    if provider := ci_providers.current():
        ci_name = provider.name
    masks = filter(None, (accelerator.visibility_variable for accelerator in ACCELERATORS.values()))
    facts: dict[str, Any] = {
        **_first_accelerator(request),
        "host": dataclasses.asdict(request.machine),
        "ci": ci_name,
        "visible": {name: os.environ.get(name) for name in masks},
        "settings": {
            key_name(name): {"value": _without_secrets(name, value), "origin": project.origin(name)}
            for name, value in dataclasses.asdict(project.settings).items()
        },
    }
    if as_json:
        print(json.dumps(facts, indent=1, default=str))
    else:
        _show(facts)


def _first_accelerator(request: HardwareRequest) -> dict[str, Any]:
    """Describe the first accelerator that the machine has, with the notes of all those tried."""
    kind, found, notes = "none", Inventory(), list[str]()
    for accelerator in ACCELERATORS.values():
        found = accelerator.inventory(request)
        notes += found.notes
        if found.chips:
            kind = accelerator.name
            break
    return {
        "accelerator": {
            "kind": kind,
            "generation": found.generation,
            "type": found.type,
            "chips": found.chips,
            "devices": found.devices,
        },
        "holders": [dataclasses.asdict(holder) for holder in found.holders],
        "notes": notes,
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
    for line in (
        *facts["notes"],
        *masks,
        *(ChipHolder(**holder) for holder in facts["holders"]),
    ):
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
