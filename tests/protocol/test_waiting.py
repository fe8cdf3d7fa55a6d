import os
import time

import pytest

from stepwire_protocol import waiting


@pytest.fixture
def pipe():
    ends = os.pipe()
    yield ends
    for end in ends:
        os.close(end)


@pytest.fixture
def yields(monkeypatch):
    calls = []
    monkeypatch.setattr(waiting, "yield_core", lambda: calls.append(1))
    return calls


@pytest.mark.parametrize("timeout", [-1, 0, 1e-12, 5e-4, 0.01])
def test_a_wait_ends_at_its_time_out_or_with_the_descriptor(pipe, timeout):
    waiter = waiting.Waiter([pipe[0]])
    assert waiter.wait(timeout) == []
    os.write(pipe[1], b"x")
    assert waiter.wait(timeout) == [pipe[0]]


def test_it_stops_spinning_for_a_slow_peer(pipe, yields):
    waiter = waiting.Waiter([pipe[0]])
    for _ in range(2):
        waiter.wait(0.005)
    assert yields
    yields.clear()
    waiter.wait(0.005)
    assert not yields


def test_it_stops_spinning_when_yields_lose_the_core(pipe, monkeypatch):
    calls = []

    def yield_to_a_hog():
        calls.append(time.sleep(0.003))
        os.write(pipe[1], b"x")

    monkeypatch.setattr(waiting, "yield_core", yield_to_a_hog)
    waiter = waiting.Waiter([pipe[0]])
    for _ in range(200):
        if waiter.wait(1e-4):
            os.read(pipe[0], 1)
        waiter._slow_waits = 0  # Leaves crowding as the only reason not to spin.
    assert 0 < len(calls) < 100
