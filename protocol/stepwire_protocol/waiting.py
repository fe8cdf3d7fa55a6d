"""The adaptive wait. Waking a sleeping process costs more than a step, so a short wait is spun out."""

import math
import os
import select
import time
from collections.abc import Iterable

SPIN_SECONDS = 400e-6
# A yield this long means that a busy process took the core for its whole time slice.
CROWDED_SECONDS = 1e-3
LONGEST_REST = 1.0
NAP_SECONDS = 100e-6
SPUN_PERIOD = 2e-3

Events = list[tuple[int, int]]


class Waiter:
    """Waits for file descriptors: spins, yielding, while that has been paying off, and otherwise blocks."""

    def __init__(self, descriptors: Iterable[int] = ()) -> None:
        self.spin_seconds = SPIN_SECONDS
        self._slow_waits = 0
        self._rest_until = 0.0
        self._rest = 0.0
        self.watch(descriptors)

    def watch(self, descriptors: Iterable[int]) -> None:
        poller = select.poll()
        for descriptor in descriptors:
            poller.register(descriptor, select.POLLIN)
        self._poll = poller.poll

    def wait(self, timeout: float) -> Events:
        """The descriptors that are readable; none if the time is up."""
        poll, clock = self._poll, time.perf_counter
        events = poll(0)
        if events or timeout <= 0:
            return events
        now = began = clock()
        if self._slow_waits < 2 and now > self._rest_until:
            spin_until = began + min(timeout, self.spin_seconds)
            while not events and now < spin_until:
                os.sched_yield()  # Without this, the spin starves ZeroMQ's I/O thread, or the peer.
                events = poll(0)
                before, now = now, clock()
            if now - before > CROWDED_SECONDS:
                self._note_crowding(now, now - before)
            if events:
                self._slow_waits = 0
                return events
        events = self._block(began + timeout)
        if clock() - began > self.spin_seconds:
            self._slow_waits += 1
        elif events:
            self._slow_waits = 0
        return events

    def _note_crowding(self, now: float, lost: float) -> None:
        """A sleeper is woken ahead of a busy process, but one that yields waits its turn. So stop spinning,
        for longer each time that it happens again soon. A lone stall costs next to nothing."""
        again = now - self._rest_until < 4 * lost + self._rest
        self._rest = min(4 * self._rest, LONGEST_REST) if again else lost / 4
        self._rest_until = now + self._rest

    def _block(self, until: float) -> Events:
        while (left := until - time.perf_counter()) > 0:
            if left < 1e-3:  # poll counts in milliseconds, which is too coarse for a real-time tick.
                time.sleep(min(left, NAP_SECONDS))
            if events := self._poll(math.floor(min(left, 3600) * 1e3)):
                return events
        return []


def spin_for_period(period: float | None) -> float:
    """At a very short period, waking from sleep would eat much of it, so both ends spin through it."""
    return 2 * period if period and period <= SPUN_PERIOD else SPIN_SECONDS
