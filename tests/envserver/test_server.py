import json
import signal
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import zmq
from gymnasium import spaces

from benchmarks.wire_faults import ANY_PORT, fuzz_server, plain_socket
from stepwire.client import Channel, connect, launch
from stepwire_envserver import serve
from stepwire_protocol.errors import UsageError
from stepwire_protocol.limits import MAX_BYTES
from stepwire_protocol.messages import pack, unpack
from tests.wire import CUT, END, GOOD, MOODY, RAISE, ROOT, Moody, asking, eventually, serve_command, serving


class Adder(gymnasium.Env):
    """The simulator of SPEC.md's conversation."""

    observation_space = spaces.Box(-100, 100, (2, 3), np.int16)
    action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None):
        assert seed == 0
        self.state, self.steps = np.arange(1, 7).reshape(2, 3), 0
        return self.state, {}

    def step(self, action):
        self.state, self.steps = self.state + action, self.steps + 1
        return self.state, action / 2, False, self.steps == 2, {}


def code(reply):
    return reply.get("error", {}).get("code")


def executed(reply):
    return np.frombuffer(reply["observation"], np.float32)[0]


@pytest.fixture
def endpoint():
    with serving() as endpoint:
        yield endpoint


@pytest.fixture
def ask(endpoint):
    with asking(endpoint) as ask:
        yield ask


def test_the_conversation_of_the_spec():
    with serving(Adder()) as endpoint, asking(endpoint) as ask:
        for turn in json.loads((ROOT / "protocol/vectors/conversation.json").read_text()):
            reply = ask(bytes.fromhex(turn["request"]))
            if "error" in turn:
                assert code(reply) == turn["error"], turn["name"]
            else:
                assert reply == unpack(bytes.fromhex(turn["reply"])), turn["name"]


@pytest.mark.parametrize("last", [END, CUT, RAISE])
def test_the_last_step_can_be_repeated_and_nothing_resets_by_itself(ask, last):
    ask("reset")
    assert ask("step", action=last, seq=10) == ask("step", action=last, seq=10)
    assert code(ask("step", action=GOOD, seq=11)) == "no_episode"
    assert executed(ask("reset", seq=12)) == 1


def test_a_bad_message_costs_neither_the_server_nor_the_episode(ask):
    ask("reset")
    for frame in b"", b"\xc1", pack([]), pack({"op": "step"}), pack({"op": [], "client": "a", "seq": 99}):
        assert code(ask(frame)) == "bad_request"
    for fields in {}, {"action": 0.5}, {"action": "0"}, {"action": GOOD, "seq": -1}:
        assert code(ask("step", **fields)) == "bad_request"
    assert code(ask("reset", seed=-1)) == "bad_request"
    assert executed(ask("step", action=GOOD, unknown="ignored")) == 1


def test_a_second_agent_waits_until_the_first_closes(endpoint, ask):
    ask("reset")
    with asking(endpoint, "b") as other:
        assert other("hello")["version"] == 1
        replies = [other("reset"), other("step", action=GOOD), other("close")]
        assert [code(reply) for reply in replies] == ["busy", "no_episode", None]
        assert executed(ask("step", action=GOOD)) == 1
        ask("close")
        assert code(ask("reset", seq=1)) == "stale"
        assert executed(other("reset")) == 1


@pytest.mark.parametrize("bind", [ANY_PORT, "ipc://socket"])
def test_an_agent_that_vanishes_frees_the_simulator(bind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with serving(bind=bind) as endpoint, asking(endpoint) as ask:
        with asking(endpoint, "b") as other:
            other("reset")
            assert code(ask("reset")) == "busy"
        eventually(lambda: not code(ask("reset")))


def test_oversized_and_many_part_messages_leave_the_server_alive(endpoint, ask):
    with plain_socket(zmq.DEALER, endpoint) as socket:
        socket.send_multipart([b""] * 500 + [pack({"op": "hello", "client": "b", "seq": 1})])
        assert code(unpack(socket.recv_multipart()[-1])) == "bad_request"
        with socket.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
            socket.send_multipart([b"", bytes(MAX_BYTES + 1000)], copy=False)
            assert monitor.poll(60_000)
            socket.disable_monitor()
    assert ask("hello")["version"] == 1


def test_an_agent_that_never_reads_does_not_block_the_server():
    with serving(Moody(50_000)) as endpoint, plain_socket(zmq.DEALER) as deaf, asking(endpoint) as ask:
        deaf.rcvhwm = 1
        deaf.connect(endpoint)
        for _ in range(300):
            deaf.send_multipart([b"", pack({"op": "reset", "client": "deaf", "seq": 1})])
        assert deaf.poll(60_000)
        assert [code(ask("reset")) for _ in range(300)] == ["busy"] * 300


def test_a_server_that_dials_comes_back_after_an_oversized_frame():
    with Channel(f"listen:{ANY_PORT}") as channel, serving(connect=channel.endpoint):
        channel.wait_connected()
        channel.send(bytes(MAX_BYTES + 1000))
        link = channel.link
        eventually(lambda: link.read_news() or (link.departures and link.peers))


def test_fuzzed_frames_each_get_a_reply():
    counts = fuzz_server(3000)
    assert counts["works afterwards"]
    assert min(counts["answered"], counts["bad_request"]) > 100


def test_a_simulator_that_owns_its_loop(tmp_path):
    (tmp_path / "own.py").write_text(
        "from gymnasium.spaces import Discrete\n"
        "from stepwire_envserver import Server\n"
        "place = 0\n"
        "with Server(Discrete(9), Discrete(3), sensor_names=['place']) as server:\n"
        "    while True:\n"
        "        request = server.exchange(place, reward=place, terminated=place >= 3)\n"
        "        place = 0 if request.op == 'reset' else place + request.action\n"
    )
    with launch(f"exec:{sys.executable} {tmp_path / 'own.py'}") as env:
        assert env.metadata["sensor_names"] == ["place"]
        for _ in range(2):
            assert env.reset() == (0, {})
            assert [env.step(2), env.step(1)] == [(2, 2.0, False, False, {}), (3, 3.0, True, False, {})]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_serve_closes_its_environment_on_a_signal(tmp_path, number):
    with serve_command(MOODY, "--env-arg", f"marker={tmp_path / 'closed'}") as server:
        with connect(server.endpoint) as env:
            env.reset()
        server.send_signal(number)
        assert "Traceback" not in server.communicate(timeout=60)[0]
    assert (tmp_path / "closed").exists()


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [(["--bind", "tcp://*:0"], "--keys"), (["--period", "1ms", "--fallback", "left"], "not an action")],
)
def test_serve_explains_a_mistake_in_one_line(arguments, reason):
    command = [sys.executable, "-m", "stepwire", "serve", "CartPole-v1", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
    assert reason in result.stderr


@pytest.mark.parametrize(
    ("env", "options", "reason"),
    [
        (object, {}, "no observation_space"),
        (Moody, {"connect": "tcp://127.0.0.1:9"}, "only one"),
        (Moody, {"period": 0.01}, "both"),
        (Moody, {"period": 0, "fallback": 0}, "at least"),
        ("Pendulum-v1", {"period": 0.01, "fallback": 3}, "out of bounds"),
        (type("Odd", (Moody,), {"metadata": {"gamma": 2}}), {}, "gamma"),
    ],
)
def test_serve_refuses_what_it_cannot_serve(env, options, reason):
    with pytest.raises(UsageError, match=reason):
        serve(env, ANY_PORT, **options)
