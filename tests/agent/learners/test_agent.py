"""The step-wise API, settings and checkpoints."""

import copy
import dataclasses

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import stepwire
from stepwire.core import checkpoint
from stepwire.core.errors import BadStep, CheckpointError
from stepwire.core.transitions import Transitions
from stepwire_protocol.errors import UsageError
from tests.agent.learners.playing import LEARNERS, on_cart_pole, play, same_arrays, small_module

ZEROS = np.zeros(4, np.float32)


def test_a_frozen_policy_is_greedy_and_nothing_moves():
    agent, _ = on_cart_pole(stepwire.SarsaP, 500)
    before, policy = agent.snapshot().arrays, agent.frozen()
    for row in np.random.default_rng(0).normal(0, 0.1, (50, 4)):
        assert policy.start(row) == policy.step(row, 1.0, False, False) == agent.values(row).argmax()
    assert same_arrays(agent.snapshot().arrays, before)
    values = policy.values(ZEROS)
    assert np.array_equal(values, agent.values(ZEROS))
    play(agent, gymnasium.make("CartPole-v1"), 100)
    assert np.array_equal(policy.values(ZEROS), values)


def test_a_step_needs_an_episode():
    agent, _ = on_cart_pole(stepwire.SarsaP, 0)
    assert agent.step(ZEROS, 1.0, True, False) is None
    with pytest.raises(UsageError, match="call start"):
        agent.step(ZEROS, 1.0, False, False)


@pytest.mark.parametrize(
    ("observation", "reward", "info", "complaint"),
    [
        (np.array([0, np.nan, 0, 0]), 1.0, None, "NaN"),
        ([0, 1e300, 0, 0], 1.0, None, "too large"),
        (np.zeros(3), 1.0, None, r"shape is \(3,\)"),
        (0.5, 1.0, None, r"shape is \(\)"),
        (None, 1.0, None, "does not fit"),
        (ZEROS, np.inf, None, "reward"),
        (ZEROS, None, None, "reward"),
        (ZEROS, 1.0, {"action_mask": [0, 0]}, "allows no action"),
        (ZEROS, 1.0, {"action_mask": [1, 1, 1]}, "3 entries"),
        (ZEROS, 1.0, {"action_mask": "yes"}, "zeros and ones"),
    ],
)
def test_a_bad_step_is_named_and_never_reaches_the_weights(observation, reward, info, complaint):
    agent, _ = on_cart_pole(stepwire.SarsaP, 5)
    before = agent.snapshot().arrays
    with pytest.raises(BadStep, match=complaint):
        agent.step(observation, reward, False, False, info)
    assert same_arrays(agent.snapshot().arrays, before)
    assert agent.start(ZEROS) in (0, 1)


@pytest.mark.parametrize("observation", [1, 5, 2.5])
def test_a_discrete_observation_outside_its_space_is_refused(observation):
    agent = stepwire.SarsaP(spaces.Discrete(3, start=2), spaces.Discrete(2))
    with pytest.raises(BadStep, match="not one of its values"):
        agent.start(observation)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"gama": 0.9}, "Did you mean gamma"),
        ({"gamma": 1.5}, "gamma must be a number from 0 to 1, not 1.5"),
        ({"gamma": float("nan")}, "gamma must be"),
        ({"gamma": True}, "gamma must be"),
        ({"horizon": 2.5}, "horizon must be a whole number"),
        ({"hidden": [64, 0]}, "hidden must be a list"),
        ({"hidden": [16384] * 3}, "over the limit"),
        ({"optimiser": "adamw"}, "Did you mean adam"),
        ({"preset": "papers"}, "Did you mean paper"),
        ({"network": "table"}, "needs discrete observations"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_a_bad_setting_is_named(options, complaint):
    with pytest.raises(UsageError, match=complaint):
        stepwire.SarsaP(spaces.Box(0, 1, (4,)), spaces.Discrete(2), **options)


@pytest.mark.parametrize("learner", LEARNERS)
def test_every_setting_is_documented(learner, pytestconfig):
    page = "".join(
        (pytestconfig.rootpath / f"docs/{name}.md").read_text() for name in ("learners", "continuous")
    )
    assert [
        each.name for each in dataclasses.fields(learner.settings_class) if f"`{each.name}`" not in page
    ] == []


@pytest.mark.parametrize(
    ("learner", "options"),
    [
        *((learner, {"memory": 120}) for learner in LEARNERS),
        (stepwire.SarsaLambda, {"preset": "paper"}),
        (stepwire.SarsaP, {"network": small_module, "replay": 3}),
    ],
)
def test_a_loaded_agent_carries_on_as_the_saved_one_does(learner, options, tmp_path):
    agent, _ = on_cart_pole(learner, 200, **options)
    agent.save(tmp_path / "agent.safetensors")
    loaded = stepwire.load(tmp_path / "agent.safetensors", network=options.get("network"))
    assert type(loaded) is learner
    assert play(loaded, gymnasium.make("CartPole-v1"), 100) == play(agent, gymnasium.make("CartPole-v1"), 100)
    assert same_arrays(loaded.snapshot().arrays, agent.snapshot().arrays)


def test_a_custom_network_is_asked_for_and_never_imported(tmp_path):
    on_cart_pole(stepwire.Sarsa, 0, network=small_module)[0].save(tmp_path / "agent")
    with pytest.raises(UsageError, match="Pass its factory again"):
        stepwire.load(tmp_path / "agent")


def test_any_damage_to_a_checkpoint_is_noticed(tmp_path):
    path = tmp_path / "agent"
    on_cart_pole(stepwire.Sarsa, 20, hidden=(4,))[0].save(path)
    whole = path.read_bytes()
    for position in np.random.default_rng(0).integers(len(whole), size=200):
        path.write_bytes(whole[:position])
        with pytest.raises(CheckpointError):
            checkpoint.read(path)
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 0x55]) + whole[position + 1 :])
        with pytest.raises(CheckpointError):
            checkpoint.read(path)


@pytest.mark.parametrize("name", ["agent.experience.replay.choices", "agent.experience.steps"])
def test_a_stored_index_cannot_point_outside_its_array(name):
    snapshot = on_cart_pole(stepwire.SarsaP, 20)[0].snapshot()
    snapshot.arrays[name] = np.asarray(snapshot.arrays[name]) - 1000
    with pytest.raises(CheckpointError, match="out of range"):
        stepwire.SarsaP.from_checkpoint(snapshot)


def test_a_smaller_memory_keeps_the_latest_steps():
    agent, _ = on_cart_pole(stepwire.SarsaP, 130, memory=50)
    smaller = stepwire.SarsaP.from_checkpoint(agent.snapshot(), memory=10)
    few, many = (Transitions.of_records(each.experience.replay.state()) for each in (smaller, agent))
    assert (few.size, many.size) == (10, 50)
    assert np.array_equal(few.observations, many.observations[-10:])


def test_copying_an_agent_is_refused_rather_than_sharing_its_memory():
    with pytest.raises(TypeError, match="use its save"):
        copy.deepcopy(on_cart_pole(stepwire.SarsaP, 0)[0].rule)
