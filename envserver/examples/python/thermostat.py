"""A room to keep at 21 °C. Needs only pyzmq and msgpack."""

import os
import random

import msgpack
import zmq

HELLO = {
    "version": 1,
    "observation_space": {"type": "box", "shape": [2], "low": -10, "high": 40},
    "action_space": {"type": "discrete", "n": 2},
    "sensor_names": ["inside", "outside"],
    "action_names": ["off", "heat"],
    "gamma": 0.9,
    "seeding": True,
}


class Room:
    player = None  # the client whose episode is running

    def answer(self, request):
        match request:
            case {"op": "hello"}:
                return HELLO
            case {"op": "reset", "client": client}:
                chance = random.Random(request.get("seed"))
                self.inside, self.outside = chance.uniform(15, 25), chance.uniform(0, 12)
                self.player, self.steps = client, 0
                return {"observation": [self.inside, self.outside]}
            case {"op": "step", "client": client} if client != self.player:
                return error("no_episode", "Reset first.")
            case {"op": "step", "action": 0 | 1 as heat}:
                self.inside += 1.2 * heat - 0.05 * (self.inside - self.outside)
                self.steps += 1
                if self.steps == 100:
                    self.player = None
                return {
                    "observation": [self.inside, self.outside],
                    "reward": -abs(self.inside - 21),
                    "terminated": False,
                    "truncated": self.steps == 100,
                }
            case {"op": "render"}:
                return error("unsupported", "This simulator has no pictures.")
            case {"op": "close"}:
                return {}
        return error("bad_request", "Not a request that this simulator knows.")


def error(code, message):
    return {"error": {"code": code, "message": message}}


socket = zmq.Context().socket(zmq.REP)
if "STEPWIRE_ENDPOINT" in os.environ:
    socket.connect(os.environ["STEPWIRE_ENDPOINT"])
else:
    socket.bind("tcp://127.0.0.1:5555")
room = Room()
while True:
    try:
        request = {**msgpack.unpackb(socket.recv())}
    except (ValueError, TypeError):
        request = {}
    echo = {"client": request.get("client"), "seq": request.get("seq")}
    socket.send(msgpack.packb(room.answer(request) | echo))
