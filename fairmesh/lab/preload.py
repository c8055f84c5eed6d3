"""What the fork server does once, so that no node of a launch has to. Nothing else imports this."""

from contextlib import suppress
from importlib import import_module

from fairmesh.lab.processes import importing

with importing():
    import_module("fairmesh.lab.peer")
    import_module("fairmesh.crypto.loops")
    # Libraries import these on first use.
    for name in ("anyio._backends._asyncio", "numpy.ma", "pydantic.v1", "uvicorn.protocols.http.h11_impl"):
        with suppress(ImportError):
            import_module(name)
