"""Closing connections whose client has gone quiet. uvicorn alone would wait for them for ever."""

import asyncio
import resource
from typing import Any, ClassVar

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

QUIET_SECONDS = 20.0
_WANTED_FILES = 65_536


def make_room() -> int:
    """Raises this process's limit of open files as far as it may. Returns the limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft = max(soft, min(hard, _WANTED_FILES))
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    return soft


class ImpatientProtocol(H11Protocol):
    """Waits `QUIET_SECONDS` for a request's whole head, and as long for each part of its body.

    When half of the process's files are connections, a new one replaces the quietest.
    """

    _timers: ClassVar[dict["ImpatientProtocol", asyncio.TimerHandle]] = {}
    """The connection that has been quiet longest comes first."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        if len(self._timers) >= resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2:
            quietest = next((other for other in self._timers if not other._is_our_turn()), None)
            if quietest:
                quietest._drop()
        self._start_waiting()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self.conn.their_state is h11.SEND_BODY and self.conn.our_state is h11.SEND_RESPONSE:
            self._start_waiting()

    def on_response_complete(self) -> None:
        if self in self._timers:
            self._start_waiting()
        super().on_response_complete()

    def _is_our_turn(self) -> bool:
        has_sent_all = self.conn.their_state is not h11.SEND_BODY
        return has_sent_all and self.conn.our_state in (h11.SEND_RESPONSE, h11.SEND_BODY)

    def _start_waiting(self) -> None:
        self._stop_waiting()
        unsent = self.transport.get_write_buffer_size()
        self._timers[self] = self.loop.call_later(QUIET_SECONDS, self._look_again, unsent)

    def _stop_waiting(self) -> None:
        if self in self._timers:
            self._timers.pop(self).cancel()

    def _look_again(self, unsent: int) -> None:
        is_downloading = self.transport.get_write_buffer_size() < unsent
        if is_downloading or self._is_our_turn():
            self._start_waiting()
        else:
            self._drop()

    def _drop(self) -> None:
        self._stop_waiting()
        self.transport.abort()
