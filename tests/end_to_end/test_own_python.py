"""The simulator's own environment: with only the server installed, or with nothing of ours at all."""

import json
import os
import shlex
import site
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import stepwire
from stepwire.client import connect, launch, launch_vector, start_envs
from stepwire_protocol.errors import UsageError
from tests.wire import ROOT

PLANT = """
import importlib.util, multiprocessing, sys
import gymnasium, numpy

def shape():
    from stepwire_protocol.limits import MAX_DEPTH
    return MAX_DEPTH

class Plant(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 9, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        names = ["stepwire", "numba", "torch", "click", "pytest", "launched"]
        seen = [name for name in names if importlib.util.find_spec(name)]
        info = {"numpy": numpy.__version__, "prefix": sys.prefix, "seen": seen}
        if options:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                info["spawned"] = pool.apply(shape)
        return numpy.zeros(2, numpy.float32), info

    def step(self, action):
        return numpy.ones(2, numpy.float32), float(action), False, True, {}
"""
OLDEST = ["numpy==1.26.*", "gymnasium==0.29.1"]
ALONE = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def run(*words):
    finished = subprocess.run(words, env=ALONE, capture_output=True, text=True, cwd="/")
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def test_the_server_alone_is_small_and_serves_from_a_command_line(tmp_path):
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", venv)
    run(venv / "bin/pip", "install", ROOT / "envserver")
    assert sum(path.lstat().st_size for path in venv.rglob("*")) < 150e6
    (packages,) = venv.glob("lib/python*/site-packages")
    # The last two are where the whole of Stepwire puts its files, so neither install can harm the other.
    unwanted = ("torch", "numba", "stepwire", "stepwire_envserver", "stepwire_protocol")
    assert [name for name in unwanted if (packages / name).exists()] == []

    for command in ([venv / "bin/stepwire-server"], [venv / "bin/python", "-m", "stepwire_envserver"]):
        words = [*command, "CartPole-v1", "--bind", "tcp://127.0.0.1:0"]
        with subprocess.Popen(words, env=ALONE, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as server:
            try:
                with connect(server.stderr.readline().split()[-1]) as env:
                    env.reset(seed=0)
                    assert env.step(0)[1] == 1
            finally:
                server.kill()

    (tmp_path / "tank.toml").touch()
    refused = subprocess.run([*command, tmp_path / "tank.toml"], env=ALONE, capture_output=True, text=True)
    assert refused.returncode == 2
    assert refused.stderr.endswith(f"Run: {venv}/bin/python -m pip install fmpy msgspec\n")


def test_a_simulator_runs_in_its_own_python(tmp_path, cli, monkeypatch):
    python, spec = tmp_path / "its venv/bin/python", f"{tmp_path}/plant.py:Plant"
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "its venv")
    (tmp_path / "plant.py").write_text(PLANT)
    # Not even a search path that leads to the agent's libraries shows them to the simulator.
    agents = [*site.getsitepackages(), str(Path(stepwire.__file__).parents[1])]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([*agents, os.environ.get("PYTHONPATH", "")]))

    refused = cli("check", spec, "--python", python)
    assert refused.code == 2
    assert f"{python} lacks pyzmq, msgpack, gymnasium." in refused.err
    advice = shlex.split(refused.err.partition("Run: ")[2])
    assert str(python) in advice and advice[-3:] == ["pyzmq", "msgpack", "gymnasium"]
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-compile",
        *advice[-3:],
        *OLDEST,
    )

    with launch(spec, python="its venv") as env:
        info = env.reset(options={"spawn": True})[1]
        assert env.lane
    assert info == {"numpy": "1.26.4", "prefix": str(tmp_path / "its venv"), "seen": [], "spawned": 32}
    with closing(launch_vector(spec, 2, processes=1, python=python)) as envs:
        assert list(envs.reset()[1]["numpy"]) == ["1.26.4"] * 2
    assert cli("check", "heat-exchanger", "--steps", 100, "--python", python).code == 0

    (tmp_path / "needy.py").write_text("import numba")
    assert "--python" in cli("check", "needy.py:Plant", "--python", python).err

    trained = cli(
        "train", "CartPole-v1", "--algo", "sarsa", "--steps", 50, "--python", python, "--out", "run"
    )
    assert trained.code == 0, trained.err
    config = tmp_path / "run/config.json"
    assert "venv" not in config.read_text()
    config.write_text(json.dumps(json.loads(config.read_text()) | {"python": "/no/such/python"}))
    assert cli("eval", "run", "--episodes", 1).code == 0


@pytest.mark.parametrize(
    ("spec", "python", "message"),
    [
        ("CartPole-v1", "/no/such/python", "not a program"),
        ("CartPole-v1", ROOT / "docs", "not a program"),
        ("CartPole-v1", 3.11, "path of an interpreter"),
        ("exec:true", sys.executable, "cannot reach"),
        ("listen:tcp://127.0.0.1:0", sys.executable, "cannot reach"),
    ],
)
def test_a_python_that_cannot_be_used_is_refused(spec, python, message):
    with pytest.raises(UsageError, match=message):
        start_envs([spec], python=python)
