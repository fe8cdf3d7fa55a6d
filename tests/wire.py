"""Simulators and peers that the tests of the wire share."""

import contextlib
import itertools
import os
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import zmq
from gymnasium import spaces

from benchmarks.wire_faults import ANY_PORT, plain_socket, repeated
from stepwire_envserver import Server
from stepwire_envserver.calls import execute
from stepwire_protocol.messages import Hello, pack, unpack

ROOT = Path(__file__).parent.parent
PATIENCE = 30
GOOD, RAISE, NAN, MISSHAPEN, CRASH, HANG, END, CUT, ODD_INFO, HUGE_INFO, OLD_API = range(11)
MOODY = "tests.wire:Moody"


class Moody(gymnasium.Env):
    """Observes how many steps it has executed, and misbehaves as the action says."""

    action_space = spaces.Discrete(11)

    def __init__(self, size=1, marker=None):
        self.observation_space = spaces.Box(-np.inf, np.inf, (size,))
        self.buffer = np.zeros(size, np.float32)
        self.marker = marker

    def reset(self, *, seed=None, options=None):
        return self.buffer, {"seed": seed, "options": options}

    def step(self, action):
        self.buffer += 1
        if action == RAISE:
            raise RuntimeError("the valve is \x1b[2Jstuck")
        if action == CRASH:
            print("the boiler has burst")
            os._exit(7)
        if action == HANG:
            time.sleep(1)
        if action == OLD_API:
            return self.buffer, 1.0, False, {}
        observation = {NAN: self.buffer * np.nan, MISSHAPEN: np.zeros((2, 7))}.get(action, self.buffer)
        info = {3: np.float32(0.5), "env": self} if action == ODD_INFO else {}
        if action == HUGE_INFO:
            info = {"dump": bytes(2**26), "action_mask": np.ones(11, bool)}
        return observation, np.float32(1), np.bool_(action == END), action == CUT, info

    def close(self):
        if self.marker:
            Path(self.marker).touch()


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextlib.contextmanager
def serving(env=None, **options):
    """Our server on a thread of this process. Yields its endpoint."""
    env = env or Moody()
    where = {} if "connect" in options else {"bind": ANY_PORT}
    with Server(env.observation_space, env.action_space, **{"seeding": True, **where, **options}) as server:

        def turn():
            if request := server.receive(0.02):
                execute(env, server, request)

        with repeated(turn):
            yield server.endpoint


@contextlib.contextmanager
def foreign(answer, **hello):
    """A plain REP server. `answer` gives the reply to all but hello, as its fields or as a whole frame."""
    greeting = {**Hello(spaces.Box(-9, 9, (1,)), spaces.Discrete(2)).to_message(), **hello}
    with plain_socket(zmq.REP) as socket:

        def turn():
            if socket.poll(20):
                request = unpack(socket.recv())
                reply = greeting if request["op"] == "hello" else answer(request)
                echo = {"client": request["client"], "seq": float(request["seq"])}
                socket.send(reply if isinstance(reply, bytes) else pack({**echo, **reply}))

        with repeated(turn):
            yield socket.get_string(zmq.LAST_ENDPOINT)


@contextlib.contextmanager
def asking(endpoint, client="a"):
    """A plain REQ agent. Yields a function from a frame, or an op and its fields, to the reply."""
    numbers = itertools.count(1)
    with plain_socket(zmq.REQ, endpoint) as socket:

        def ask(op, **fields):
            message = {"op": op, "client": client, "seq": next(numbers), **fields}
            socket.send(op if isinstance(op, bytes) else pack(message))
            assert socket.poll(PATIENCE * 1000)
            return unpack(socket.recv())

        yield ask


@contextlib.contextmanager
def running(*arguments, **popen):
    """A Python process, killed at the end. Its two outputs are one text pipe."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([sys.executable, *map(str, arguments)], cwd=ROOT, **pipes, **popen) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def serve_command(*arguments, bind=ANY_PORT):
    """`stepwire serve`. The process that it yields has an `endpoint`."""
    with running("-m", "stepwire", "serve", *arguments, "--bind", bind) as process:
        line = process.stdout.readline()
        assert line.startswith("Serving on "), line
        process.endpoint = line.split()[-1]
        yield process
