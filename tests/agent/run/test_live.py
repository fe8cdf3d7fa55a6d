"""Running agents, each a process of its own, watched and steered from outside."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

import stepwire
from benchmarks import kills
from stepwire.run.control_socket import ask
from stepwire.store.folder import RunFolder
from stepwire_protocol.errors import UsageError
from tests.agent.run.simulators import WALK, Walk, agent_for, learned
from tests.wire import eventually

QUICK = ["--preset", "streaming", "--seed", "0", "--out", "run"]
ENDPOINT = "ipc://plant"


@pytest.fixture(scope="module", autouse=True)
def compiled(tmp_path_factory):
    """So that no wait for an agent includes a first compilation."""
    stepwire.train(agent_for(Walk()), Walk(), steps=100, out=tmp_path_factory.mktemp("run"))


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    started = []

    def start(*words, **streams):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
        command = [sys.executable, "-m", "stepwire", *words]
        started.append(subprocess.Popen(command, text=True, start_new_session=True, **streams))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def status_when(condition):
    def look():
        with suppress(UsageError, FileNotFoundError):
            status = ask(Path("run"), {"command": "status"})
            return status if condition(status) else None

    return eventually(look)


def more_steps():
    steps = status_when(bool)["steps"]
    return status_when(lambda status: status["steps"] > steps + 100)


def test_control_steers_a_running_agent(start, cli):
    agent = start("train", WALK, *QUICK, "--keep", "1000", "--json")
    more_steps()

    def saved():
        return stepwire.load("run", cli("control", "run", "save", "--json").json["checkpoint_step"])

    assert cli("control", "run", "freeze", "--json").json["epsilon"] == 0
    frozen = saved()
    frozen_step = max(RunFolder("run").saved())
    more_steps()
    assert saved().steps == frozen.steps

    cli("control", "run", "learn")
    assert cli("control", "run", "explore", "0.75", "--json").json["epsilon"] == 0.75
    more_steps()
    assert saved().steps > frozen.steps
    assert "ε 0.75" in cli("control", "run", "status").out

    cli("control", "run", "freeze")
    assert cli("control", "run", "rollback", "--checkpoint", 10**12).code == 2
    assert cli("control", "run", "rollback", "--checkpoint", frozen_step).code == 0
    assert cli("resume", "run", WALK).code == 4

    last = cli("control", "run", "stop", "--json").json
    assert max(RunFolder("run").saved()) == last["steps"]
    probe = np.ones(2, np.float32)
    assert stepwire.load("run", "latest").values(probe).tolist() == frozen.values(probe).tolist()
    assert (json.loads(agent.communicate()[0])["stop_reason"], agent.returncode) == ("stopped", 0)


@pytest.mark.parametrize(
    ("number", "reason"), [(signal.SIGINT, "interrupted"), (signal.SIGTERM, "terminated")]
)
def test_a_signal_saves_the_very_step_and_ends_the_child(start, number, reason):
    agent = start("train", WALK, *QUICK, "--json")
    more_steps()
    children = psutil.Process(agent.pid).children()
    os.killpg(agent.pid, number)
    result = json.loads(agent.communicate()[0])
    assert (agent.returncode, result["stop_reason"], result["faults"]) == (0, reason, 0)
    assert children
    assert not any(child.is_running() for child in children)

    unbroken = agent_for(Walk())
    stepwire.train(unbroken, Walk(), steps=result["steps"])
    assert learned(stepwire.load("run", "latest")) == learned(unbroken)


def test_a_terminal_gets_a_live_display(start):
    screen, terminal = pty.openpty()
    env = {**os.environ, "TERM": "xterm", "COLUMNS": "200"}
    start("train", WALK, *QUICK, "--steps", "100000000", stderr=terminal, env=env)
    os.close(terminal)
    shown = b""
    while b" left" not in shown or b"checkpoint" not in shown:
        shown += os.read(screen, 4096)
    os.close(screen)
    assert all(
        word in shown.decode(errors="ignore") for word in ("steps/s", "return", "ε", "horizon", "\x1b[")
    )


def test_deploy_rejoins_a_served_simulator_and_changes_nothing(start, cli):
    stepwire.train(agent_for(Walk()), Walk(), steps=100, out="run")
    before = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    server = start("serve", WALK, "--bind", ENDPOINT)
    agent = start("deploy", "run", ENDPOINT, "--connect-timeout", "120", "--json")
    assert (more_steps()["learning"], cli("control", "run", "learn").code) == (False, 2)

    server.kill()
    status_when(lambda status: status["absent"] == 1)
    start("serve", WALK, "--bind", ENDPOINT)
    status_when(lambda status: status["restarts"] == 1)
    more_steps()
    cli("control", "run", "stop")
    assert json.loads(agent.communicate()[0])["faults"] == 1
    assert {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()} == before


def test_in_real_time_a_gap_is_counted_as_missed_and_not_as_a_step(start, cli):
    start("serve", WALK, "--bind", ENDPOINT, "--period", "2ms", "--fallback", "0", "--env-arg", "length=-1")
    evaluating = ["--eval-every", "100", "--eval-env", WALK, "--episode-cap", "5"]
    agent = start("train", ENDPOINT, *QUICK, *evaluating, "--connect-timeout", "120")
    before = status_when(lambda status: status["eval_return"] is not None)
    agent.send_signal(signal.SIGSTOP)
    subprocess.run(["sleep", "0.5"])
    agent.send_signal(signal.SIGCONT)
    more_steps()
    last = cli("control", "run", "stop", "--json").json
    assert last["missed"] > before["missed"] + 1
    assert stepwire.load("run", "latest").steps == last["steps"] < last["ticks"]
    assert "Real time: latency p50" in agent.communicate()[0]
    metrics = RunFolder("run").metrics()
    assert metrics["missed"][-1] == last["missed"]
    assert np.nanmin(metrics["latency_p99_us"]) > 0

    resumed = cli("resume", "run", ENDPOINT, "--eval-env", WALK, "--steps", last["steps"] + 5)
    assert (resumed.code, "from a new episode" in resumed.err) == (0, True)


def test_a_run_resumes_after_each_kill_of_the_agent(tmp_path):
    outcome = kills.kill_agent(tmp_path, kills=3)
    assert outcome["resumed_exactly"] == 3
    assert outcome["equals_unbroken"]


def test_a_run_goes_on_through_kills_of_the_simulator(tmp_path):
    outcome = kills.kill_simulator(tmp_path, kills=3)
    assert (outcome["faults"], outcome["restarts"]) == (3, 3)


def test_what_control_saves_is_kept_for_a_rollback(start, cli):
    start("train", WALK, *QUICK, "--keep", "1", "--checkpoint-every", "10ms")
    more_steps()
    step = cli("control", "run", "save", "--json").json["checkpoint_step"]
    for _ in range(3):
        newest = status_when(bool)["steps"]
        status_when(lambda status, newest=newest: status["checkpoint_step"] > newest)
    assert f"step {step:,}" in cli("control", "run", "rollback", "--checkpoint", step).out


def test_beside_a_baseline_in_real_time_control_is_handed_back_on_command(start, cli):
    start("serve", "heat-exchanger", "--bind", ENDPOINT, "--period", "2ms", "--fallback", "hold")
    start("train", ENDPOINT, "--seed", "0", "--out", "run", "--connect-timeout", "120")
    status_when(lambda status: status["steps"] > 1000)
    status_when(lambda status: status["in_control"]["role"] != "baseline")
    assert cli("control", "run", "baseline", "--json").json["in_control"]["role"] == "baseline"
    assert more_steps()["in_control"]["reason"] == "control was handed back"
    assert "the baseline (control was handed back)" in cli("control", "run", "status").out
    assert cli("control", "run", "learn", "--json").json["in_control"]["reason"] != "control was handed back"
