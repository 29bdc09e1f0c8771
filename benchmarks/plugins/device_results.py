"""Append to the file RESULTS a digest of each test's results, and the lines of optax that it ran.

The plugin is independent of fingerprints, which never look at a result.
"""

import hashlib
import json
import os
import sys
from pathlib import Path

import pytest

_now = {"results": hashlib.sha256(), "lines": set()}


def _note_results(results):
    import numpy as np
    from jax._src.tree_util import dispatch_registry

    for array in dispatch_registry.flatten(results)[0]:
        _now["results"].update(np.asarray(array).tobytes())
    return results


def _note_line(code, line):
    if code.co_filename.startswith(f"{Path.cwd()}/"):
        _now["lines"].add((os.path.relpath(code.co_filename), line))
    return sys.monitoring.DISABLE


def pytest_collection_finish():
    from jax._src import api
    from jax._src.interpreters import pxla

    run = pxla.ExecuteReplicated.__call__
    pxla.ExecuteReplicated.__call__ = lambda *args: _note_results(run(*args))
    # `jax.debug_nans` would overwrite this hook for good, so give it a separate state to set.
    hook_state = api._post_hook_state
    api._post_hook_state = type(hook_state)("nan_hook", None, include_in_jit_key=False)

    def after_run_from_cpp(*call):
        _note_results(call[-1])
        if check_for_nans := api._post_hook_state.value:
            check_for_nans(*call)

    hook_state.set_global(after_run_from_cpp)
    if os.environ.get("WITH_LINES"):
        tool, event = sys.monitoring.COVERAGE_ID, sys.monitoring.events.LINE
        sys.monitoring.use_tool_id(tool, "lines")
        sys.monitoring.register_callback(tool, event, _note_line)
        sys.monitoring.set_events(tool, event)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    _now.update(results=hashlib.sha256(), lines=set())
    sys.monitoring.restart_events()
    try:
        return (yield)
    finally:
        found = {"results": _now["results"].hexdigest(), "lines": sorted(_now["lines"])}
        with Path(os.environ["RESULTS"]).open("a") as file:
            print(json.dumps([item.nodeid, found]), file=file)
