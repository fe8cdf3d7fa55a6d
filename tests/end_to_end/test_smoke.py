"""Each dependency at work once, through the command. `.ci/other-versions` runs this on other versions.

The suite covers all this in more depth, so it runs only when asked for: `pytest -m smoke`.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import stepwire

pytestmark = pytest.mark.smoke
needs_torch = pytest.mark.skipif(
    os.environ.get("STEPWIRE_WITHOUT_TORCH") == "1", reason="There is no CPU build of torch for this Python."
)
FMU_EXAMPLE = Path(__file__).parents[2] / "envserver/examples/fmu"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("smoke")


@pytest.fixture(scope="module")
def command(folder):
    def run(words, status=0):
        line = [sys.executable, "-m", "stepwire", *words.split()]
        result = subprocess.run(line, cwd=folder, capture_output=True, text=True)
        assert result.returncode == status, result.stderr
        assert "Traceback" not in result.stderr and "Warning:" not in result.stderr, result.stderr
        return json.loads(result.stdout) if "--json" in words else result.stdout + result.stderr

    return run


@pytest.fixture(scope="module")
def trained(command):
    options = "--steps 600 --seed 0 --out run --record --tensorboard"
    return command(f"train CartPole-v1 --algo sarsa {options} --json")


def test_every_command_has_help_and_mistakes_get_one_line(command):
    names = re.findall(r"^  (\w+) ", command("--help").partition("Commands:")[2], re.MULTILINE)
    assert {"train", "fit", "serve"} <= set(names)
    for name in names:
        assert f"Usage: stepwire {name}" in command(f"{name} --help")
    assert "Usage:" in command("", status=2)
    (line,) = command("train CartPole-v1 --step-timeout soon", status=2).splitlines()
    assert "not a positive duration" in line


@pytest.mark.parametrize("lane", [True, False], ids=["lane", "zeromq"])
def test_a_launched_simulator_steps(lane):
    with stepwire.launch("CartPole-v1", lane=lane) as env:
        env.reset(seed=0)
        assert (env.step(0)[1], bool(env.lane)) == (1, lane and sys.platform == "linux")


def test_a_run_is_trained_resumed_evaluated_and_drawn(command, trained, folder):
    assert trained["steps"] == 600
    assert command("resume run --steps 800 --json")["steps"] == 800
    command("eval run CartPole-v1 --episodes 1")
    command("plot run --out run.png")
    assert (folder / "run.png").read_bytes().startswith(b"\x89PNG")
    assert list((folder / "run/tensorboard").iterdir())


def test_an_fmu_steps(folder):
    build = [sys.executable, "-m", "pythonfmu", "build", "-f", FMU_EXAMPLE / "tank.py"]
    subprocess.run(build, cwd=folder, check=True)
    (folder / "tank.toml").write_text((FMU_EXAMPLE / "tank.toml").read_text())
    with stepwire.launch(str(folder / "tank.toml")) as env:
        assert env.reset(seed=0)[0] != env.step(2)[0]


def test_a_workbook_and_a_text_in_another_encoding_are_read(folder):
    from openpyxl import Workbook

    from stepwire.logs.keywords import request_of
    from stepwire.logs.reader import read_log
    from stepwire.logs.target import Target

    rows, book = [["°C", "action", "reward"], *([20 + k, k % 2, -k] for k in range(5))], Workbook()
    for row in rows:
        book.active.append(row)
    book.save(folder / "log.xlsx")
    (folder / "log.csv").write_text("\n".join(",".join(map(str, row)) for row in rows), "utf-16")
    for name in ("log.xlsx", "log.csv"):
        steps = read_log(request_of(folder / name, obs="°C"), Target()).steps
        assert steps.observations[:, 0].tolist() == [20, 21, 22, 23]


def test_a_sweep_runs_its_trials(command, folder):
    (folder / "two.toml").write_text('envs = ["CartPole-v1"]\nalgos = ["sarsa"]\nseeds = 2\nsteps = 100')
    result = command("sweep two.toml --workers 1 --json")
    assert (result["trials"], result["failed"]) == (2, 0)


@needs_torch
@pytest.mark.parametrize("run", ["run", "fitted"])
def test_a_trained_or_fitted_policy_is_exported_for_any_batch(command, trained, folder, run):
    from onnx.reference import ReferenceEvaluator

    if run == "fitted":
        command("record CartPole-v1 --steps 200 --seed 0 --out steps.parquet")
        command("fit steps.parquet --algo rnrr --set updates=20 --out fitted")
    command(f"export {run} --onnx {run}.onnx")
    command(f"export {run} --c {run}.c")
    assert f"int {run}_act(" in (folder / f"{run}.h").read_text()
    rows = np.random.default_rng(0).normal(0, 0.1, (5, 4)).astype(np.float32)
    agent, graph = stepwire.load(folder / run), ReferenceEvaluator(str(folder / f"{run}.onnx"))
    state = {"state": np.zeros((len(rows), agent.state_size), np.float32)} if run == "fitted" else {}
    (values,) = graph.run(["values"], {"observation": rows, **state})
    np.testing.assert_allclose(values, [agent.values(row) for row in rows], rtol=1e-3, atol=1e-3)
