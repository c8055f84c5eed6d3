"""A node's HTTP server."""

from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from fairmesh.node.net.endpoints import Listener

_HEADER_BYTES = 1 << 14
_REQUEST_BYTES = 1 << 20  # a body is refused long before this, and the rest of it is read only to be dropped


class _BoundedProtocol(HttpToolsProtocol):
    """uvicorn's fast parser would buffer a stranger's headers, and queue its requests, without limit."""

    _unfinished, _limit = 0, _HEADER_BYTES

    def data_received(self, data: bytes) -> None:
        if self.pipeline:
            self.send_400_response("A request came before the last was answered.")
            return
        self._unfinished += len(data)
        super().data_received(data)
        if self._unfinished > self._limit and not self.transport.is_closing():
            self.send_400_response("The request is too long.")

    def on_headers_complete(self) -> None:
        self._limit = _REQUEST_BYTES
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._unfinished, self._limit = 0, _HEADER_BYTES
        super().on_message_complete()


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the process, not each of its servers, decides what a signal means


async def serve(listener: Listener, app: ASGIApp) -> None:
    config = uvicorn.Config(
        app,
        lifespan="off",
        http=_BoundedProtocol,
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=75,  # longer than clients keep theirs, so that neither cuts a request short
    )
    config.load()
    config.ssl = listener.tls
    await _Server(config).serve([listener.socket])
