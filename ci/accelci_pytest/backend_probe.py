"""Start JAX's backend and describe it.

A worker can run the file as a script, so that the chip is free again afterwards. The arguments
are the worker's `sys.path`.
"""

import json
import sys
import warnings
from typing import Any

ANSWER = "accelci: backend "  # The script prints its description after these words.


def describe() -> dict[str, Any]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            import jax

            devices = jax.local_devices()
        except Exception as error:
            return {"error": f"{type(error).__name__}: {error}"}
    first = devices[0]
    version = " ".join(first.client.platform_version.split())
    return {
        "platform": first.platform,
        "kind": first.device_kind,
        "devices": len(devices),
        "version": version,
    }


if __name__ == "__main__":
    sys.path[:] = sys.argv[1:]
    print(ANSWER + json.dumps(describe()), flush=True)
