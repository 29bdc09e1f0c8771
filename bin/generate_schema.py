"""Write config's JSON schema, with types from the code and descriptions from the reference.

Run it with `nox -s schema`.
"""

import dataclasses
import datetime
import json
import re
import types
import typing
from pathlib import Path
from typing import Any

from accelci import config
from accelci.config import ci, cluster, cuda, gke, values

REFERENCE = Path(__file__).parents[1] / "docs/reference.md"
SCHEMA = Path(config.__file__).with_name("accelci.schema.json")
# The reference describes each table under one of these headings.
HEADINGS: dict[type, str] = {
    config.Settings: "Settings",
    config.Flavor: "Flavors",
    ci.Suite: "Suites",
    ci.Runner: "Runners",
    ci.Service: "Services",
    ci.Matrix: "Matrix",
    ci.Workflow: "Workflow",
    config.Cost: "Cost",
    cuda.CudaBuild: "CUDA builds",
    cuda.AxisValue: "Axis values",
    cluster.Cluster: "Clusters",
    cluster.Step: "Steps",
    gke.Gke: "GKE",
}
_SCALARS = {bool: "boolean", int: "integer", float: "number", str: "string"}


def descriptions(table: type) -> dict[str, str]:
    """Read the meaning of each key from the reference."""
    text = REFERENCE.read_text(encoding="utf-8")
    section = text.partition(f"# {HEADINGS[table]}\n")[2].partition("\n#")[0]
    rows = re.findall(r"^\| `([\w-]+)` \| .* \| (.*) \|$", section, re.M)
    return {key: re.sub(r"\[(.*?)\]\(.*?\)", r"\1", meaning) for key, meaning in rows}


def _of_table(table: type) -> dict[str, Any]:
    meanings, properties, required = descriptions(table), {}, []
    for field in dataclasses.fields(table):
        key = values.key_name(field.name)
        properties[key] = {
            "description": meanings[key],
            **_of(values.field_types(table)[field.name]),
        }
        if field.default not in (dataclasses.MISSING, None):
            properties[key]["default"] = field.default
        elif field.default is field.default_factory:
            required.append(key)
    schema = {"type": "object", "additionalProperties": False, "properties": properties}
    return schema | ({"required": required} if required else {})


def _of(kind: Any) -> dict[str, Any]:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Annotated and isinstance(arguments[1], values.OneOf):
        return {"enum": arguments[1].names}
    if origin is typing.Annotated:
        return _of(arguments[0]) | dict(arguments[1].keywords)
    if origin in (typing.Union, types.UnionType):
        return _of(arguments[0])
    if origin is typing.Literal:
        return {"enum": arguments}
    if origin is tuple:
        return {"type": "array", "items": _of(arguments[0])}
    if origin is dict:
        names, items = map(_of, arguments)
        return {"type": "object", "propertyNames": names, "additionalProperties": items}
    if kind is datetime.date:  # Editors give a TOML date to the schema as text.
        return {"type": ["string", "integer"]}
    return _of_table(kind) if kind in HEADINGS else {"type": _SCALARS[kind]}


def generate() -> str:
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "accelci's config"}
    return json.dumps(head | _of_table(config.Settings), indent=1) + "\n"


if __name__ == "__main__":
    SCHEMA.write_text(generate(), encoding="utf-8")
