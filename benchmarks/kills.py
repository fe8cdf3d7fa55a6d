"""A run under kill -9, of its simulator or of the agent: python -m benchmarks.kills [simulator] [agent]"""

import random
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import psutil

import stepwire
from benchmarks.running import running, simulator_of, status_when
from stepwire.run.control_socket import ask
from stepwire.store.folder import RunFolder

TASK = "CartPole-v1"
INTERVAL = 0.005


def kill_simulator(folder: Path, kills: int = 100) -> dict[str, Any]:
    """Each new simulator is killed as soon as it is seen to have made a random number of steps."""
    run, chance = folder / "run", random.Random(0)
    with running("train", TASK, "--seed", 0, "--out", run) as agent:
        for done in range(kills):
            steps = status_when(agent, run, lambda status, done=done: status["restarts"] == done)["steps"]
            goal = steps + chance.randint(10, 100)
            status_when(agent, run, lambda status, goal=goal: status["steps"] >= goal)
            simulator_of(agent).kill()
        status_when(agent, run, lambda status: status["restarts"] == kills)
        status = ask(run, {"command": "stop"})
    played = stepwire.evaluate(stepwire.load(run), gymnasium.make(TASK), episodes=100)
    return {
        **{name: status[name] for name in ("steps", "faults", "restarts")},
        "mean_return": played["mean_return"],
    }


def kill_agent(folder: Path, kills: int = 200) -> dict[str, Any]:
    """Checkpoints are written almost back to back, so that many kills fall inside a write.

    Every tenth kill comes at a random moment of the start-up instead.
    """
    run, chance = RunFolder(folder / "run"), random.Random(0)
    words: list[object] = ["train", TASK, "--seed", 0, "--out", run.path, "--checkpoint-every", INTERVAL]
    exact = torn = orphans = 0
    ages, saved = [], 0
    for kill in range(kills + 1):
        with running(*words) as agent:
            if starting := kill % 10 == 9:
                time.sleep(chance.uniform(0, 1.2))
            else:
                status_when(
                    agent, run.path, lambda status, saved=saved: (status["checkpoint_step"] or 0) > saved
                )
                time.sleep(chance.uniform(0, 0.05))
            if kill == kills:
                ask(run.path, {"command": "stop"})
                agent.wait()
            children = psutil.Process(agent.pid).children() if agent.poll() is None else []
            killed_at = time.time()
            agent.kill()
            exact += f"Resuming exactly at step {saved:,}." in agent.communicate()[1] and not starting
        orphans += any(_outlives(child) for child in children)
        torn += any(run.checkpoints.glob(".*.partial"))
        assert max(run.saved()) >= saved
        saved = max(run.saved())
        if not starting and kill < kills:
            ages.append(killed_at - run.checkpoint_path().stat().st_mtime)
        words = ["resume", run.path]

    env = gymnasium.make(TASK)
    unbroken = stepwire.SarsaP(env.observation_space, env.action_space, seed=0)
    stepwire.train(unbroken, env, steps=saved)
    ours, theirs = stepwire.load(run.path, "latest").snapshot().arrays, unbroken.snapshot().arrays
    return {
        "steps": saved,
        "killed_while_starting": kills // 10,
        "killed_while_writing": torn,
        "resumed_exactly": exact,
        "orphans": orphans,
        "checkpoint_age_ms_p50_max": np.percentile(np.multiply(ages, 1e3), [50, 100]).round().tolist(),
        "equals_unbroken": all(np.array_equal(ours[name], theirs[name]) for name in theirs),
    }


def _outlives(child: psutil.Process, seconds: float = 10) -> bool:
    deadline = time.monotonic() + seconds
    try:
        while child.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                return True
            time.sleep(0.01)
    except psutil.NoSuchProcess:
        pass
    return False


if __name__ == "__main__":
    cases = {"simulator": kill_simulator, "agent": kill_agent}
    for chosen in sys.argv[1:] or cases:
        with tempfile.TemporaryDirectory() as scratch:
            print(chosen, cases[chosen](Path(scratch)), flush=True)
