from pathlib import Path

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stepwire
from stepwire.learners import registry
from stepwire.run.runner import Runner
from stepwire.store.config import Plan
from stepwire.store.folder import RunFolder
from tests.agent.run.simulators import WALK, Walk, agent_for, learned, network


def resume(path, env, steps, factory=None, algo=None):
    with RunFolder(path).lock() as folder:
        agent = stepwire.load(path, "latest", factory, algo)
        runner = Runner(agent, [env], Plan(steps=steps), folder.config.seed, folder)
        runner.resume(folder.read("latest"))
        runner.run()


def stored(path):
    """The whole latest checkpoint: the agent, its stream and the loop, but for the time taken."""
    checkpoint = RunFolder(path).read("latest")
    del checkpoint.header["loop"]["totals"]["seconds"]
    return checkpoint.header, {name: np.asarray(array).tobytes() for name, array in checkpoint.arrays.items()}


def assert_exact(path, make_env, make_agent, stops, factory=None, algo=None):
    stepwire.train(make_agent(make_env()), make_env(), steps=stops[-1], out=path / "unbroken")
    stepwire.train(make_agent(make_env()), make_env(), steps=stops[0], out=path / "broken")
    for steps in stops[1:]:
        resume(path / "broken", make_env(), steps, factory, algo)
    assert stored(path / "broken") == stored(path / "unbroken")


@pytest.mark.parametrize("algo", registry.ALGOS)
def test_every_learner_resumes_exactly(algo, tmp_path):
    def make_agent(env):
        short_fits = {"refit_updates": 10} if "nrr" in algo else {}
        return registry.learner(algo)(env.observation_space, env.action_space, seed=3, **short_fits)

    assert_exact(tmp_path, lambda: gymnasium.make("CartPole-v1"), make_agent, [137, 318, 450])


@settings(derandomize=True, max_examples=10, deadline=None)
@given(st.lists(st.integers(1, 70), min_size=2, max_size=4, unique=True).map(sorted))
def test_a_run_resumes_exactly_wherever_it_was_stopped(tmp_path_factory, stops):
    assert_exact(tmp_path_factory.mktemp("run"), lambda: Walk(length=5), agent_for, stops)


@pytest.mark.parametrize("task", ["Pendulum-v1", "Taxi-v4"])
def test_continuous_and_masked_actions_resume_exactly(task, tmp_path):
    assert_exact(tmp_path, lambda: gymnasium.make(task), agent_for, [130, 260])


def test_a_custom_network_resumes_exactly(tmp_path):
    assert_exact(tmp_path, Walk, lambda env: agent_for(env, network=network), [33, 70], network)


def test_an_environment_that_ignores_its_seed_gets_a_new_episode(tmp_path, caplog):
    stepwire.train(agent_for(Walk()), Walk(seeded=False), steps=30, out=tmp_path)
    resume(tmp_path, Walk(seeded=False), 50)
    assert "from a new episode: the same seed and actions were not seen to lead" in caplog.text
    assert (stepwire.load(tmp_path).steps, stepwire.load(tmp_path).episodes) == (50, 2)


def test_an_endless_episode_keeps_a_bounded_trail(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("stepwire.run.trail.MAX_STEPS", 50)
    stepwire.train(agent_for(Walk()), Walk(length=None), steps=200, out=tmp_path)
    assert "episode.trail" not in RunFolder(tmp_path).read().arrays
    resume(tmp_path, Walk(length=None), 210)
    assert "from a new episode" in caplog.text


def test_the_command_resumes_exactly_evaluations_and_metrics_included(cli):
    train = ["train", "CartPole-v1", "--preset", "streaming", "--seed", 1, "--eval-every", 200, "--json"]
    unbroken = cli(*train, "--steps", 800, "--out", "unbroken").json
    cli(*train, "--steps", 300, "--out", "broken")
    resumed = cli("resume", "broken", "--steps", 800, "--json")
    assert "Resuming exactly at step 300" in resumed.err
    assert stored("broken") == stored("unbroken")
    assert resumed.json["eval_return"] == unbroken["eval_return"]
    for column in ("steps", "episodes", "return", "epsilon"):
        np.testing.assert_array_equal(*(RunFolder(run).metrics()[column] for run in ("broken", "unbroken")))


def test_resuming_past_a_damaged_checkpoint_sets_it_aside(cli):
    stepwire.train(agent_for(Walk()), Walk(), steps=300, out="run")
    expected, folder = stored("run"), RunFolder("run")
    folder.saved()[300].write_bytes(b"")
    outcome = cli("resume", "run", WALK, "--json")
    assert outcome.json["steps"] == 300
    assert "damaged" in outcome.err
    assert stored("run") == expected
    assert folder.metrics()["steps"].tolist() == [100, 200, 300]
    assert [path.name for path in folder.checkpoints.glob("*.set-aside")] == ["0000000300.set-aside"]


def test_a_frozen_run_stays_frozen(tmp_path):
    agent = agent_for(Walk())
    stepwire.train(
        agent, Walk(), steps=200, out=tmp_path, callback=lambda row: setattr(agent, "learning", False)
    )
    resume(tmp_path, Walk(), 400)
    assert max(RunFolder(tmp_path).saved()) == 400
    assert (stepwire.load(tmp_path).steps, stepwire.load(tmp_path).learning) == (100, False)


def test_from_starts_a_new_run_with_the_learned_agent(cli):
    agent = agent_for(Walk(), gamma=0.5)
    stepwire.train(agent, Walk(names=["level", "flow"]), steps=200, out="old")
    old = learned(stepwire.load("old"))

    assert (
        cli("train", WALK, "--from", "old", "--steps", 50, "--set", "epsilon=0.5", "--out", "new").code == 0
    )
    new = stepwire.load("new")
    assert (new.steps, new.settings.gamma, new.settings.epsilon, new.settings.replay) == (250, 0.5, 0.5, 0)
    assert learned(stepwire.load("old")) == old

    swapped = cli("train", WALK, "--from", "old", "--env-arg", 'names=["flow","level"]', "--out", "no")
    assert (swapped.code, "sensors are level, flow" in swapped.err) == (2, True)
    other = cli("train", "MountainCar-v0", "--from", "old", "--out", "no")
    assert (other.code, "The agent observes" in other.err) == (2, True)
    assert not Path("no").exists()
