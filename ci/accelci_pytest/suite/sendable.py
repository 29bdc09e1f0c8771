"""Let a worker send text with lone surrogates, on which xdist would crash."""

from typing import Any

import pytest


class SendableText:
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        from execnet import DumpError

        plugins: set[Any] = session.config.pluginmanager.get_plugins()
        (worker,) = (p for p in plugins if type(p).__name__ == "WorkerInteractor")
        send = worker.sendevent

        def send_anyway(name: str, **data: object) -> None:
            try:
                send(name, **data)
            except DumpError:
                send(name, **_escaped(data))

        worker.sendevent = send_anyway


def _escaped(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {_escaped(key): _escaped(item) for key, item in value.items()}
    return type(value)(map(_escaped, value)) if isinstance(value, list | tuple) else value
