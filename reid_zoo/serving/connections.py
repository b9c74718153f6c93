"""Closing the connections of clients that stall, which uvicorn itself keeps for ever."""

import asyncio
from typing import cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_CONNECTIONS = 512
PATIENCE_SECONDS = 10.0
MIN_BYTES_PER_SECOND = 4096
MAX_HEADER_BYTES = 2**16
_MAX_PIPELINED = 32
_TICK_SECONDS = 0.5


class Connection(HttpToolsProtocol):
    """Loses patience while it waits for its client, and regains some with each byte that moves.

    The time that the server takes is never held against the client.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._patience = self._most_patience = PATIENCE_SECONDS
        self._header_bytes = self._unsent = 0
        self._timer = self.loop.call_later(_TICK_SECONDS, self._tick)
        if len(self.connections) > MAX_CONNECTIONS:  # so that stalled clients keep nobody out
            others = cast(set[Connection], self.connections) - {self}
            if stalled := [other for other in others if other._waits_for_client()]:
                min(stalled, key=lambda other: other._patience)._drop()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        self._moved(len(data))
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > MAX_HEADER_BYTES:
            self.send_400_response(f"The request's headers are over {MAX_HEADER_BYTES >> 10} KiB.")
        elif len(self.pipeline) > _MAX_PIPELINED:
            self.pipeline.clear()
            self._drop()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._header_bytes, self._patience = 0, self._most_patience
        super().on_message_complete()

    def shutdown(self) -> None:
        self._patience = self._most_patience = 2 * _TICK_SECONDS
        super().shutdown()

    def _waits_for_client(self) -> bool:
        if self.cycle is None or self.cycle.response_complete or self.transport.get_write_buffer_size():
            return True
        return self.cycle.more_body and not self.flow.read_paused

    def _moved(self, count: int) -> None:
        self._patience = min(self._patience + count / MIN_BYTES_PER_SECOND, self._most_patience)

    def _tick(self) -> None:
        before, self._unsent = self._unsent, self.transport.get_write_buffer_size()
        self._moved(max(before - self._unsent, 0))
        if self._waits_for_client():
            self._patience -= _TICK_SECONDS
        if self._patience > 0:
            self._timer = self.loop.call_later(_TICK_SECONDS, self._tick)
        else:
            self._drop()

    def _drop(self) -> None:
        self.connections.discard(self)  # now, since the next connection may come before this one is lost
        self.transport.abort()
