"""The adaptive wait. Waking a sleeping process costs more than a step, so a short wait is spun out."""

import math
import select
import time
from collections.abc import Iterable

from stepwire_protocol.lane import Lane
from stepwire_protocol.system import LONGEST_WAIT, Poller, yield_core

SPIN_SECONDS = 400e-6
# A yield that takes this long has given a busy process a whole time slice.
CROWDED_SECONDS = 1e-3
WAKING_SECONDS = 20e-6  # About what a wait saves by spinning.
SHORTEST_REST, LONGEST_REST = 16, 2**15  # Waits without spinning.
LOOK_SECONDS = 1e-3  # System calls slow a lane down, so beside one, descriptors are polled only this often.
SELECT_LIMIT = 1024
POLLIN = 1

clock = time.perf_counter


class Waiter:
    """Waits for descriptors and lanes: spins, yielding, while that has been paying off, and else blocks."""

    def __init__(self, descriptors: Iterable[int] = ()) -> None:
        self.spin_seconds = SPIN_SECONDS
        self._slow_waits = self._spun_waits = self._rest = self._rest_left = 0
        self._next_look = 0.0
        self.watch(descriptors)

    def watch(self, descriptors: Iterable[int], lanes: Iterable[Lane] = ()) -> None:
        self._lanes = list(lanes)
        self._poller = Poller()
        self._descriptors = [*descriptors, *(lane.descriptor for lane in self._lanes)]
        for descriptor in self._descriptors:
            self._poller.register(descriptor, POLLIN)

    def wait(self, timeout: float) -> list[int]:
        """The descriptors that need attention, a lane's among them if it has mail; none if the time is up."""
        began = clock()
        ready = self._look(began)
        if ready or timeout <= 0:
            return ready
        if self._rest_left:
            self._rest_left -= 1
        elif self._slow_waits < 2:
            ready = self._spin(began, began + (timeout if timeout < self.spin_seconds else self.spin_seconds))
            if ready:
                self._slow_waits = 0
                return ready
        ready = self._block(began + timeout)
        if clock() - began > self.spin_seconds:
            self._slow_waits += 1
        elif ready:
            self._slow_waits = 0
        return ready

    def _spin(self, now: float, until: float) -> list[int]:
        self._spun_waits += 1
        while now < until:
            yield_core()  # Without this, the spin starves ZeroMQ's I/O thread, or the peer.
            before, now = now, clock()
            if now - before > CROWDED_SECONDS:
                self._note_crowding(now - before)
            if ready := self._look(now):
                return ready
        return []

    def _look(self, now: float) -> list[int]:
        ready = []
        if now > self._next_look or not self._lanes:
            self._next_look = now + LOOK_SECONDS
            ready = self._poll(0)
        for lane in self._lanes:
            if lane.has_mail() and lane.descriptor not in ready:
                ready.append(lane.descriptor)
        return ready

    def _poll(self, milliseconds: int) -> list[int]:
        events = self._poller.poll(milliseconds)
        return [descriptor for descriptor, _ in events] if events else []

    def _note_crowding(self, lost: float) -> None:
        """A sleeper is woken ahead of a busy process, but one that yields waits its turn. So stop spinning,
        for longer each time that it has lost more than it saved. A lone stall costs next to nothing."""
        paid = self._spun_waits * WAKING_SECONDS > lost
        self._rest = SHORTEST_REST if paid or not self._rest else min(8 * self._rest, LONGEST_REST)
        self._rest_left, self._spun_waits = self._rest, 0

    def _block(self, until: float) -> list[int]:
        # A lane's peer can be interrupted between posting its mail and ringing, so look now and then.
        longest = 0.25 if self._lanes else LONGEST_WAIT
        for lane in self._lanes:
            lane.doze()
        try:
            while not (ready := [lane.descriptor for lane in self._lanes if lane.has_mail()]):
                if (left := until - clock()) <= 0:
                    break
                if not self._descriptors:
                    time.sleep(min(left, longest))
                elif left < 1e-3 and max(self._descriptors) < SELECT_LIMIT:
                    # poll counts in milliseconds, which is too coarse for a real-time tick.
                    ready = select.select(self._descriptors, [], [], left)[0]
                else:
                    ready = self._poll(math.floor(min(left, longest) * 1e3))
                if ready:
                    break
            return ready
        finally:
            for lane in self._lanes:
                lane.wake()
