import asyncio
import signal
from contextlib import asynccontextmanager, suppress
from dataclasses import fields
from types import SimpleNamespace

from fairmesh.commands import attendance
from fairmesh.node.service import NodeSpec
from fairmesh.node.storage.home import Home
from fairmesh.protocol.core.choices import Choices


def test_sigterm_stops_a_node_even_in_the_middle_of_a_request(tmp_path, monkeypatch):
    @asynccontextmanager
    async def running(spec):
        with suppress(BaseException):  # as uvicorn does around each request
            signal.raise_signal(signal.SIGTERM)
        await asyncio.sleep(5)
        raise AssertionError("the node lived on")
        yield

    monkeypatch.setattr(attendance, "running", running)
    monkeypatch.setattr(attendance, "start_logging", lambda *_, **__: None)
    given = {"home": Home(tmp_path), "choices": Choices(), "site": SimpleNamespace(name="north")}
    spec = NodeSpec(**{field.name: given.get(field.name) for field in fields(NodeSpec)})
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)  # as the command sets it
    try:
        attendance.attend(spec, 0, keep=True)
    finally:
        signal.signal(signal.SIGTERM, earlier)
