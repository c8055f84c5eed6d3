"""A node's HTTP server."""

from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from fairmesh.node.endpoints import Listener

_MOST_REQUEST_BYTES = 1 << 16


class _BoundedProtocol(HttpToolsProtocol):
    """uvicorn's fast parser would buffer a stranger's headers, and queue its requests, without limit."""

    _unanswered = 0  # bytes

    def data_received(self, data: bytes) -> None:
        self._unanswered += len(data)
        if self._unanswered > _MOST_REQUEST_BYTES or self.pipeline:
            self.send_400_response("The request is too long, or came before the last was answered.")
        else:
            super().data_received(data)

    def on_response_complete(self) -> None:
        self._unanswered = 0
        super().on_response_complete()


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
