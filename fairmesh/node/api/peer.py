"""The route that other members call."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Response
from fastapi.responses import StreamingResponse

from fairmesh.crypto.errors import CryptoError
from fairmesh.crypto.onion import CHUNK_BYTES, seal, sealed_size
from fairmesh.node.runner import Runner
from fairmesh.node.transport import ROUTE, FetchRequest, Gate, Rejected, time_limit

_ONION = "application/octet-stream"


def peer_routes(runner: Runner) -> APIRouter:
    router, ledger = APIRouter(tags=["peer"]), runner.client.ledger
    gate = Gate(ledger, runner.identity.address)

    async def admit(request: FetchRequest) -> AsyncIterator[bytes]:
        """Lasts until the answer's last byte has gone, so a member that doesn't read blocks only itself."""
        try:
            with gate.admitted(request) as context:
                async with asyncio.timeout(time_limit(ledger)):
                    yield context
        except Rejected as error:
            raise HTTPException(error.status, str(error)) from error

    @router.post(
        ROUTE,
        response_class=Response,
        responses={
            200: {"description": "An onion sealed for the sender and this request", "content": {_ONION: {}}},
            204: {"description": "Not at hand yet, or not the sender's to have"},
            401: {"description": "A bad signature, or a time too far from this node's"},
            403: {"description": "The sender is not a member"},
            409: {"description": "A replay"},
            429: {"description": "Too many requests"},
        },
    )
    async def fetch(request: FetchRequest, context: Annotated[bytes, Depends(admit)]) -> Response:
        """Probes, benchmark answers, a masked slice or a summed slice, for a member that signs for it."""
        payload = await runner.serve(request.sender, request.topic)
        if payload is None:
            return Response(status_code=204)
        try:
            chunks = seal(payload, runner.identity, ledger.members[request.sender].rsa_key, context)
        except CryptoError as error:
            raise HTTPException(403, str(error)) from error
        size = sealed_size(sum(part.nbytes for part in payload))
        runner.bytes_sent += size
        if size <= CHUNK_BYTES:  # setting up a stream would cost more than the onion
            return Response(b"".join(chunks), media_type=_ONION)

        async def stream() -> AsyncIterator[bytes]:
            for chunk in chunks:
                yield chunk

        return StreamingResponse(stream(), media_type=_ONION, headers={"Content-Length": str(size)})

    return router
