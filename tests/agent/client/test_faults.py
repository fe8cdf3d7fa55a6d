import os
import signal
import socket
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest

from benchmarks.wire_faults import ANY_PORT, fuzz_agent, through_proxy
from stepwire.client import connect, contact, launch, start_envs
from stepwire_protocol.errors import LinkError, SimulatorChanged, SimulatorLost, StepFault
from tests import wire
from tests.wire import GOOD, MOODY, Moody, eventually, foreign, gone, running, serve_command, serving

both_ways = pytest.mark.parametrize("lane", [True, False], ids=["lane", "zeromq"])
STEP = {"observation": 0, "reward": 0, "terminated": False, "truncated": False}


@pytest.mark.parametrize(
    ("action", "reason"),
    [
        (wire.RAISE, r"RuntimeError: the valve is \\x1b\[2Jstuck \(wire.py, line"),
        (wire.NAN, r"observation\[0\] must be finite"),
        (wire.MISSHAPEN, r"shape \(1,\), but has \(2, 7\)"),
        (wire.OLD_API, "terminated, truncated"),
    ],
)
def test_a_fault_costs_only_the_episode(action, reason):
    with serving() as endpoint, connect(endpoint) as env:
        env.reset()
        with pytest.raises(StepFault, match=reason):
            env.step(action)
        with pytest.raises(ValueError, match="reset"):
            env.step(GOOD)
        env.reset()
        assert (env.step(GOOD)[0], env.restarts) == (2, 0)


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ({**STEP, "reward": float("inf")}, "reward"),
        ({**STEP, "truncated": None}, "truncated .* missing"),
        ({**STEP, "info": {"action_mask": [1]}}, "action_mask"),
        ({**STEP, "seq": None}, "echo of seq"),
        ({"error": "overheated"}, "overheated"),
        (b'{"observation": [0]}', "not msgpack"),
        (b"\x81\xc4\x03seq\x01", "a key of the reply is a msgpack bin"),
        (b"\x81\xa1a\xa1\xff", "not UTF-8"),
        ({"error": {"code": b"busy", "message": b"No."}}, "bin where a str is due"),
    ],
)
def test_an_ill_formed_reply_is_a_fault(reply, reason):
    with (
        foreign(lambda request: reply if request["op"] == "step" else STEP) as endpoint,
        connect(endpoint) as env,
    ):
        env.reset()
        with pytest.raises(StepFault, match=reason):
            env.step(0)


@both_ways
def test_a_crash_is_reported_with_status_and_last_words_and_the_child_restarts(lane):
    with launch(MOODY, lane=lane, step_timeout=None) as env:
        env.reset()
        with pytest.raises(SimulatorLost, match=r"status 7.*the boiler has burst"):
            env.step(wire.CRASH)
        eventually(lambda: env.recover(0))
        env.reset()
        env.step(GOOD)
        os.kill(env.pid, signal.SIGKILL)
        with pytest.raises(SimulatorLost, match="signal 9"):
            env.step(GOOD)
        assert (env.reset()[0], env.restarts) == (0, 2)


def test_a_child_that_dies_at_the_start_is_not_waited_for():
    with pytest.raises(LinkError, match=r"status 3.*no licence"):
        launch("exec:sh -c 'echo no licence >&2; exit 3'", connect_timeout=None)


def test_a_child_that_never_dials_is_ended():
    (env,) = start_envs(["exec:sleep 600"], connect_timeout=0.2)
    pid = env.pid
    with pytest.raises(LinkError, match="STEPWIRE_ENDPOINT"):
        env.reset()
    assert gone(pid)


def test_restarts_that_bring_no_step_are_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(contact, "RESTART_GAP", 0.001)
    (tmp_path / "once.sh").write_text(
        f"echo >> {tmp_path}/starts; mkdir {tmp_path}/lock || exit 5\n"
        f"exec {sys.executable} -m stepwire serve grid-5x6"
    )
    with launch(f"exec:sh {tmp_path}/once.sh") as env:
        os.kill(env.pid, signal.SIGKILL)
        with pytest.raises(SimulatorLost):
            env.reset()
        with pytest.raises(LinkError, match=r"Gave up.*status 5"):
            env.recover()
    assert len((tmp_path / "starts").read_text()) == 1 + contact.MAX_FRUITLESS_RESTARTS


@both_ways
def test_after_a_time_out_replies_still_match_their_requests(lane):
    with serving() as endpoint, connect(endpoint, step_timeout=0.3, lane=lane) as env:
        env.reset()
        with pytest.raises(SimulatorLost, match="--step-timeout"):
            env.step(wire.HANG)
        observation, info = env.reset(seed=5)
        assert (observation, info["seed"]) == (1, 5)


def test_a_hung_child_is_replaced():
    with launch(MOODY, step_timeout=0.2) as env:
        env.reset()
        hung = psutil.Process(env.pid)
        hung.suspend()
        eventually(lambda: hung.status() == psutil.STATUS_STOPPED)
        with pytest.raises(SimulatorLost, match="did not answer step"):
            env.step(GOOD)
        assert env.reset()[0] == 0
        assert gone(hung.pid)


def test_a_slow_server_that_does_not_promise_repeats_gets_none():
    seen = []

    def answer(request):
        seen.append(request["op"])
        time.sleep(0.1)
        return STEP

    with foreign(answer) as endpoint, connect(endpoint, step_timeout=None) as env:
        env.reset()
        env.step(0)
    assert seen == ["reset", "step", "close"]


@both_ways
def test_a_remote_simulator_is_awaited_and_rejoined_unless_it_changed(lane):
    with serve_command(MOODY) as first, connect(first.endpoint, lane=lane, step_timeout=None) as env:
        env.reset()
        first.kill()
        first.wait()
        second = Moody()
        with serving(second, bind=first.endpoint):
            with pytest.raises(SimulatorLost):
                env.step(GOOD)
            assert env.reset()[0] == 0  # The old step did not reach the new server.
        with pytest.raises(SimulatorLost):
            env.step(GOOD)
        assert not env.recover(0.2)
        with (
            serving(Moody(2), bind=first.endpoint),
            pytest.raises(SimulatorChanged, match="observation_space"),
        ):
            env.recover()
        with serving(bind=first.endpoint):
            assert env.recover()


def test_the_wait_for_a_remote_simulator_can_be_bounded():
    with serving() as endpoint:
        env = connect(endpoint, connect_timeout=2)
    with env:
        with pytest.raises(SimulatorLost):
            env.reset()
        with pytest.raises(LinkError, match="Nothing answered"):
            env.recover()


@both_ways
def test_a_simulator_that_dials_in_is_rejoined_and_a_port_scan_is_ignored(lane):
    with start_envs([f"listen:{ANY_PORT}"], lane=lane)[0] as env:
        for restarts in range(2):
            with serving(connect=env.endpoint):
                env.reset()
                socket.create_connection(("127.0.0.1", int(env.endpoint.rpartition(":")[2]))).close()
                assert [env.step(GOOD)[0] for _ in range(50)][-1] == 50
                assert env.restarts == restarts
            with pytest.raises(SimulatorLost):
                env.step(GOOD)


def test_two_simulators_at_one_endpoint_never_share_an_episode():
    with start_envs([f"listen:{ANY_PORT}"], lane=False)[0] as env, serving(connect=env.endpoint):
        env.reset()
        with serving(connect=env.endpoint), pytest.raises(SimulatorLost, match="second one"):
            eventually(lambda: env.step(GOOD) is None)


@both_ways
def test_a_second_agent_is_told_so_until_the_first_is_killed(lane):
    with serving() as endpoint, connect(endpoint) as env:
        script = (
            f"import stepwire; env = stepwire.connect({endpoint!r}, lane={lane}); env.reset(); input('\\n')"
        )
        with running("-c", script, stdin=-1) as first:
            assert first.stdout.readline() == "\n"
            with pytest.raises(LinkError, match="Another agent"):
                env.reset()

        def admitted():
            try:
                return env.reset()
            except LinkError:
                return None

        eventually(admitted)


def test_silence_and_another_version_are_told_apart():
    with foreign(dict, version=2) as endpoint, pytest.raises(LinkError, match=r"version 2.*version 1"):
        connect(endpoint)
    with socket.socket() as reserved, pytest.raises(LinkError, match=r"Nothing answered.*stepwire serve"):
        reserved.bind(("127.0.0.1", 0))
        connect(f"tcp://127.0.0.1:{reserved.getsockname()[1]}", connect_timeout=0.2)


def test_close_lets_the_environment_close_and_leaves_nothing(tmp_path):
    before = set(psutil.Process().children()), psutil.Process().num_fds()
    with launch(MOODY, env_args={"marker": tmp_path / "closed"}) as env:
        folder = Path(env.endpoint.removeprefix("ipc://")).parent
        assert folder.stat().st_mode & 0o077 == 0
    assert (tmp_path / "closed").exists()
    assert not folder.exists()
    assert set(psutil.Process().children()) <= before[0]
    eventually(lambda: psutil.Process().num_fds() <= before[1])


def test_the_lane_needs_nothing_that_condas_python_lacks():
    script = "import os; vars(os).pop('memfd_create', None); import stepwire_envserver as server; "
    script += "server.serve('grid-5x6')"
    with launch(f'exec:{sys.executable} -c "{script}"') as env:
        env.reset()
        assert env.lane


def test_children_and_grandchildren_end_when_the_agent_is_killed():
    command = "exec:sh -c \"trap '' TERM; sleep 600 & sleep 600\""
    script = (
        f"from stepwire.client import *; envs = start_envs([{command!r}]); input(envs[0].endpoint + '\\n')"
    )
    with running("-c", script, stdin=-1) as agent:
        folder = Path(agent.stdout.readline().removeprefix("ipc://")).parent
        family = psutil.Process(agent.pid).children
        eventually(lambda: sum(child.name() == "sleep" for child in family(recursive=True)) == 2)
        pids = [child.pid for child in family(recursive=True)]
    eventually(lambda: all(map(gone, pids)))
    assert not folder.exists()


def test_a_child_ends_even_if_the_agent_is_killed_as_it_starts():
    script = (
        "import os, subprocess, stepwire.client\n"
        "class Fatal(subprocess.Popen):\n"
        "    def __init__(self, command, **options):\n"
        "        super().__init__(command, **options)\n"
        "        if command[0] == 'sleep':\n"
        "            print(self.pid, flush=True)\n"
        "            os.kill(os.getpid(), 9)\n"
        "subprocess.Popen = Fatal\n"
        "stepwire.client.launch('exec:sleep 60')"
    )
    with running("-c", script) as agent:
        pid = int(agent.stdout.readline())
    eventually(lambda: gone(pid))


def test_a_child_outlives_the_thread_that_launched_it():
    envs = []
    thread = threading.Thread(target=lambda: envs.append(launch(MOODY)))
    thread.start()
    thread.join()
    with envs[0] as env:
        assert (env.reset()[0], env.restarts) == (0, 0)


def test_no_step_is_lost_or_executed_twice_on_a_bad_network():
    counts = through_proxy(600, rate=0.05)
    assert (counts["steps executed"], counts["mismatches"]) == (600, 0)
    assert min(counts["dropped"], counts["delayed"], counts["repeated"]) > 20


def test_fuzzed_replies_raise_only_our_errors():
    counts = fuzz_agent(2000)
    assert min(counts["accepted"], counts["StepFault"]) > 100
