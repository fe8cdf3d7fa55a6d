"""The exported graph, run in onnxruntime, agrees with the agent on raw observations."""

import json
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from gymnasium import spaces

import stepwire
from stepwire.export import export_onnx
from stepwire.learners import registry
from stepwire_protocol.errors import StepwireError
from tests.plants import LateTank

# Far from zero and unlike in scale, so that a graph without the normalisation cannot agree.
SENSORS = spaces.Box(np.float32([900, -0.01, -5]), np.float32([1100, 0.01, 5]))
MIXED = spaces.Dict(
    {
        "mode": spaces.Discrete(3, start=-1),
        "arm": spaces.Tuple([spaces.Box(-9, 9, (2, 3)), spaces.MultiBinary(2)]),
        "gears": spaces.MultiDiscrete([2, 4]),
        "either": spaces.OneOf([spaces.Discrete(2), spaces.Box(0, 1, (2,))]),
    }
)
IMAGE = spaces.Box(0, 255, (2, 6, 5), np.uint8)
THREE = spaces.Discrete(3)
QUICK_FITS = {"refit_every": 100, "refit_updates": 5}


def convolution(space, actions):
    return torch.nn.Sequential(
        torch.nn.Conv2d(2, 3, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(36, actions)
    )


def trained(algo, observations, actions, mask=None, /, **settings):
    agent = registry.learner(algo)(observations, actions, seed=0, **settings)
    observations.seed(0)
    chance, action = np.random.default_rng(0), None
    for _ in range(350):
        info = {"action_mask": mask(chance)} if mask else {}
        if action is None:
            action = agent.start(observations.sample(), info)
        else:
            action = agent.step(
                observations.sample(), chance.normal(20, 50), chance.random() < 0.05, False, info
            )
    return agent


def exported(agent, folder):
    export_onnx(agent, folder / "policy.onnx")
    onnx.checker.check_model(folder / "policy.onnx", full_check=True)
    # From bytes, so that nothing beside the file can be needed.
    return onnxruntime.InferenceSession((folder / "policy.onnx").read_bytes())


def assert_close(values, expected):
    np.testing.assert_allclose(values, expected, rtol=0, atol=1e-4 * np.abs(expected).max())
    assert np.ptp(expected, axis=0).max() > 1e-3 * np.abs(expected).max(), "the values never vary"


@pytest.mark.parametrize(
    ("algo", "observations", "actions", "settings"),
    [
        ("sarsa", SENSORS, spaces.Discrete(3, start=-1), {}),
        ("sarsa", spaces.MultiDiscrete([3, 4]), THREE, {"network": "table"}),
        ("sarsa", IMAGE, spaces.MultiBinary(2), {"network": convolution}),
        ("sarsa-lambda", spaces.Discrete(7, start=2), spaces.Box(-2, 2, (1, 2)), {"action_bins": 5}),
        ("dyna", spaces.Box(0, 1, (2,)), THREE, {"preset": "paper", "learning_rate": 0.001}),
        ("sarsa-p", MIXED, spaces.MultiDiscrete([2, 3]), {}),
        ("nrr", MIXED, THREE, QUICK_FITS),
    ],
    ids=["sensors", "table", "convolution", "discrete-to-box", "paper", "dict", "nrr"],
)
def test_values_and_actions_agree(tmp_path, algo, observations, actions, settings):
    agent = trained(algo, observations, actions, **settings)
    session, policy = exported(agent, tmp_path), agent.frozen()
    assert [each.name for each in session.get_inputs()] == ["observation"]
    for batch in (1, 30):
        seen = [observations.sample() for _ in range(batch)]
        rows = np.array([agent.layout.row(each) for each in seen], np.float32)
        values, chosen = session.run(["values", "action"], {"observation": rows})
        assert (chosen.dtype, chosen.shape) == (actions.dtype, (batch, *actions.shape))
    assert_close(values, [agent.values(each) for each in seen])
    np.testing.assert_array_equal(chosen, [policy.start(each) for each in seen])


def some_of(count, chance):
    return np.int8(chance.random(count) < 0.4) | np.eye(count, dtype=np.int8)[chance.choice([0, count - 1])]


@pytest.mark.parametrize(
    ("actions", "mask", "settings"),
    [
        (spaces.Discrete(5, start=1), lambda chance: some_of(5, chance), {"actions": [5, 1, 2]}),
        (spaces.MultiDiscrete([2, 3]), lambda chance: (some_of(2, chance), some_of(3, chance)), {}),
    ],
    ids=["listed-actions", "each-dimension"],
)
def test_the_graph_takes_the_environments_mask(tmp_path, actions, mask, settings):
    trained("sarsa-p", SENSORS, actions, mask, **settings).save(tmp_path / "agent.safetensors")
    agent, chance = stepwire.load(tmp_path / "agent.safetensors"), np.random.default_rng(1)
    seen, masks = [SENSORS.sample() for _ in range(60)], [mask(chance) for _ in range(60)]
    inputs = {"observation": np.array(seen), "action_mask": np.array([np.hstack(each) for each in masks])}
    values, chosen = exported(agent, tmp_path).run(None, inputs)
    policy = agent.frozen()
    expected = [
        policy.start(each, {"action_mask": allowed}) for each, allowed in zip(seen, masks, strict=True)
    ]
    assert_close(values, [agent.values(each) for each in seen])
    np.testing.assert_array_equal(chosen, expected)
    assert not np.array_equal(chosen, [policy.start(each) for each in seen])


def test_a_recurrent_policy_carries_its_state_through_the_graph(tmp_path):
    agent = trained("rnrr", SENSORS, spaces.Discrete(5), lambda chance: some_of(5, chance), **QUICK_FITS)
    session, policy, chance = exported(agent, tmp_path), agent.frozen(), np.random.default_rng(1)
    state, memory_mattered = np.zeros((1, agent.state_size), np.float32), False
    for step in range(40):
        seen, info = SENSORS.sample(), {"action_mask": some_of(5, chance)}
        inputs = {"observation": seen[None], "action_mask": info["action_mask"][None], "state": state}
        values, action, state = session.run(["values", "action", "next_state"], inputs)
        assert action[0] == (policy.step(seen, 0.0, False, False, info) if step else policy.start(seen, info))
        afresh = np.allclose(values[0], agent.values(seen), rtol=1e-4, atol=1e-4)
        assert afresh or step
        memory_mattered |= not afresh
    assert memory_mattered


def test_a_network_that_onnx_cannot_hold_gets_one_line(tmp_path):
    class Branching(torch.nn.Linear):
        def forward(self, rows):
            return super().forward(rows if rows.sum() > 0 else -rows)

    agent = stepwire.Sarsa(SENSORS, THREE, network=lambda space, actions: Branching(3, actions))
    with pytest.raises(StepwireError, match=r"^torch cannot write this network as ONNX: [^\n]+$"):
        export_onnx(agent, tmp_path / "policy.onnx")
    assert list(tmp_path.iterdir()) == []


def test_a_graph_whose_batch_is_fixed_is_never_written(tmp_path, monkeypatch):
    """Some releases of torch fall back on a fixed batch without a word."""
    export = torch.onnx.export
    monkeypatch.setattr(
        torch.onnx, "export", lambda *given, dynamic_shapes, **options: export(*given, **options)
    )
    with pytest.raises(StepwireError, match="fixed the batch of observation at 2"):
        export_onnx(stepwire.Sarsa(SENSORS, THREE), tmp_path / "policy.onnx")
    assert list(tmp_path.iterdir()) == []


def test_the_command_writes_a_graph_that_names_its_inputs_and_no_local_path(tmp_path):
    agent = trained("sarsa-p", SENSORS, THREE)
    agent.sensor_names = ["pressure", "strain", "flow"]
    agent.save(tmp_path / "agent.safetensors")
    command = [
        sys.executable,
        "-m",
        "stepwire",
        "export",
        "agent.safetensors",
        "--onnx",
        "out/a.onnx",
        "--json",
    ]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert json.loads(result.stdout)["observation"] == agent.sensor_names
    assert result.stderr == ""
    graph = (tmp_path / "out/a.onnx").read_bytes()
    metadata = onnxruntime.InferenceSession(graph).get_modelmeta().custom_metadata_map
    assert json.loads(metadata["observation"]) == agent.sensor_names
    assert json.loads(metadata["actions"]) == [0, 1, 2]
    assert b".py" not in graph


@pytest.mark.parametrize(
    ("actions", "masked"),
    [
        (spaces.Box(np.float32([[0, -1e-3]]), np.float32([[100, 1e-3]])), False),
        (spaces.Dict(gear=spaces.Box(0, 90, (), np.int32), pump=THREE, valve=spaces.Box(2, 3, (2,))), True),
    ],
    ids=["box", "mixed"],
)
def test_an_actor_is_exported(tmp_path, actions, masked):
    mask = (lambda chance: some_of(3, chance)) if masked else None
    agent, chance = trained("sarsa-p", SENSORS, actions, mask, updates=1).frozen(), np.random.default_rng(1)
    seen, masks = [SENSORS.sample() for _ in range(30)], [some_of(3, chance) for _ in range(30)]
    inputs = {"observation": np.array(seen)} | ({"action_mask": np.array(masks)} if masked else {})
    (chosen,) = exported(agent, tmp_path).run(None, inputs)
    infos = [{"action_mask": each} if masked else None for each in masks]
    expected = np.array([agent.actions.row(agent.start(*each)) for each in zip(seen, infos, strict=True)])
    assert chosen.shape == (30, *(actions.shape or (4,)))
    assert (np.abs(chosen.reshape(30, -1) - expected) <= 1e-4 * np.ptp(expected, axis=0) + 1e-6).all()


@pytest.mark.parametrize(("continuous", "history"), [(False, None), (True, 3)])
def test_a_history_is_carried_as_the_state(tmp_path, continuous, history):
    env = LateTank(2, continuous, offset=1e6)
    agent = stepwire.SarsaP(env.observation_space, env.action_space, seed=0, history=history, updates=1)
    stepwire.train(agent, env, steps=1600)
    session, policy = exported(agent, tmp_path), agent.frozen()
    observation, _ = env.reset(seed=5)
    action, state = policy.start(observation), np.zeros((1, session.get_inputs()[1].shape[1]))
    for _ in range(40):
        chosen, state = session.run(
            ["action", "next_state"], {"observation": observation[None], "state": state}
        )
        np.testing.assert_allclose(chosen[0], action, atol=2e-3)
        observation, *outcome = env.step(action)
        action = policy.step(observation, *outcome)
