"""The default learner on hundreds of inputs."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import stepwire
from stepwire.core.rows import RowLayout
from stepwire.networks.flag_values import FlagValues, RowOptimiser
from stepwire.networks.mlp_values import MlpValues
from stepwire.networks.set_flags import REACH, SIDE, SetFlags
from stepwire.parts.factors import Evidence, summary
from stepwire.parts.modules import Paired
from stepwire_protocol.errors import UsageError
from tests.agent.learners.playing import play
from tests.agent.run.test_resume import assert_exact
from tests.agent.test_export import assert_close, exported
from tests.c_policy import Compiled, played
from tests.stored import make_wide

WIDTH = 140


class Spread(gymnasium.Env):
    """A point is to be kept near 0. Many sensors, of unlike units, each read a sum of its place and speed.

    From step `wakes` on, the last so many `loners` each drift on their own.
    """

    def __init__(self, continuous=False, loners=0, wakes=0):
        random = np.random.default_rng(0)
        self.mixing, self.units = random.normal(size=(2, WIDTH)), 10 ** random.uniform(-3, 3, WIDTH)
        self.observation_space = spaces.Box(-np.inf, np.inf, (WIDTH,), np.float32)
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(3, start=-1)
        self.loners, self.wakes, self.steps = loners, wakes, 0

    def observe(self):
        readings = self.state @ self.mixing
        if self.loners:
            self.drift = 0.9 * self.drift + self.np_random.normal(size=self.loners)
            readings[-self.loners :] = self.drift * (self.steps >= self.wakes)
        return np.float32((readings + 3) * self.units)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.age = self.np_random.uniform(-1, 1, 2), 0
        self.drift = self.np_random.normal(0, 2, self.loners)
        return self.observe(), {}

    def step(self, action):
        place, speed = self.state
        self.state = np.array([place + 0.2 * speed, 0.7 * speed + 0.3 * np.sum(action)])
        self.age, self.steps = self.age + 1, self.steps + 1
        return self.observe(), -abs(self.state[0]), False, self.age == 30, {}


class Beside(gymnasium.Env):
    """A ball lies left or right of a bat, anywhere in these lines of a grid. The action is to say which."""

    def __init__(self, lines=range(4)):
        self.observation_space = spaces.Box(0, 1, (8, 9, 2), bool)
        self.action_space, self.lines = spaces.Discrete(2), lines

    def observe(self):
        line, place = self.np_random.choice(self.lines), self.np_random.integers(1, 8)
        self.side, planes = self.np_random.integers(2), np.zeros((8, 9, 2), bool)
        planes[line, place, 0] = planes[line, place + 2 * self.side - 1, 1] = True
        return planes

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.observe(), {}

    def step(self, action):
        reward, self.age = float(action == self.side), self.age + 1
        return self.observe(), reward, False, self.age == 30, {}


def trained(env, steps, **settings):
    agent = stepwire.SarsaP(env.observation_space, env.action_space, seed=0, **settings)
    play(agent, env, steps)
    return agent


def mean_reward(agent, env):
    policy, rewards = agent.frozen(), []
    for seed in range(10):
        action = policy.start(*env.reset(seed=seed))
        while action is not None:
            outcome = env.step(action)
            action = policy.step(*outcome)
            rewards.append(outcome[1])
    return np.mean(rewards)


@pytest.fixture(scope="module")
def spread():
    return trained(Spread(), 1200)


@pytest.fixture(scope="module")
def beside():
    return trained(Beside(), 1500, gamma=0, exploration_steps=500)


def test_it_looks_ahead_in_the_components_of_many_sensors(spread):
    assert spread.history.components.count == 2
    assert spread.diagnostics()["horizon"] > 2
    # Doing nothing earns about -0.55.
    env = Spread()
    assert mean_reward(spread, env) > -0.2
    observation, _ = env.reset(seed=1)
    rows = spread.imagine(observation, [1, 1])[0]
    np.testing.assert_allclose(rows / env.units, [env.step(1)[0] / env.units for _ in rows], atol=0.15)


def test_what_is_learned_of_neighbours_holds_all_over_the_grid(beside):
    assert mean_reward(beside, Beside(lines=range(4, 8))) > 0.95
    assert beside.diagnostics()["value_updates"] == 1500
    with pytest.raises(UsageError, match="wide=144"):
        beside.imagine(np.zeros((8, 9, 2), bool), [0])


@pytest.mark.parametrize(("loners", "components"), [(1, 3), (60, 0)])
@pytest.mark.parametrize("continuous", [False, True])
def test_sensors_that_wake_late_are_seen_and_the_policy_is_kept(loners, components, continuous):
    env = Spread(continuous, loners, wakes=500)
    agent = trained(env, 728, **{"hidden": (16,), "model_hidden": (16,), "replay": 15, "updates": 1})
    assert agent.history.components.count == 2
    seen, actions = [env.reset(seed=seed)[0] for seed in range(20)], [[1], [-1]] if continuous else [1, -1]
    before = np.array([agent.values(each, actions) for each in seen])
    play(agent, env, 1)
    assert agent.history.components.count == components
    np.testing.assert_allclose(
        [agent.values(each, actions) for each in seen], before, atol=0.1 * before.std()
    )
    play(agent, env, 20)
    assert not agent.diverged()


@pytest.mark.parametrize("make", [Spread, Beside])
def test_a_run_resumes_exactly(make, tmp_path):
    def make_agent(env):
        return stepwire.SarsaP(env.observation_space, env.action_space, seed=0)

    assert_exact(tmp_path, make, make_agent, [50, 64, 100, 160])


@pytest.mark.parametrize(("name", "env"), [("spread", Spread()), ("beside", Beside())])
def test_exports_agree(name, env, request, tmp_path):
    agent, seen = request.getfixturevalue(name), [env.reset(seed=seed)[0] for seed in range(20)]
    rows = np.array([agent.layout.row(each) for each in seen], np.float32)
    values = exported(agent, tmp_path).run(["values"], {"observation": rows})[0]
    assert_close(values, [agent.values(each) for each in seen])
    Compiled(agent, tmp_path).assert_acts_as(played(agent, env))


def test_a_checkpoint_that_modelled_every_input_goes_on_doing_so():
    agent, rows = stepwire.load(make_wide.FOLDER / "wide-v3.safetensors"), make_wide.ROWS
    recorded = np.loadtxt(make_wide.FOLDER / "wide-v3.csv", delimiter=",")
    np.testing.assert_allclose([agent.values(row) for row in rows[:5]], recorded, rtol=1e-4)
    agent.start(rows[0])
    for row in rows[1:]:
        agent.step(row, 0.0, False, False)
    assert agent.rule.model.transition.optimiser.updates == agent.steps == 160


@pytest.mark.parametrize(
    "shape", [(6, 7, 3), (3, 6, 7), (9, 8), (5, 12, 12), (12, 12, 12), (131,), (13, 13, 13)]
)
def test_pairs_are_those_of_their_definition(shape):
    size = int(np.prod(shape))
    flags, rows = SetFlags(size, shape, 3), np.random.default_rng(0).random((3, size)) < [[0], [0.05], [0.9]]
    expected = np.pad(rows, ((0, 0), (0, flags.width - size)))
    for row, wanted in zip(rows, expected, strict=True):
        cells = np.argwhere(row[flags.grid])
        for first in cells:
            down, along = (cells - first).T[:2] + np.array([[0], [REACH]])
            later = np.arange(len(cells)) > np.flatnonzero((cells == first).all(axis=1))
            near = later & (down <= REACH) & (along >= 0) & (along < SIDE)
            numbers = ((first[2] * (REACH + 1) + down) * SIDE + along) * flags.planes + cells[:, 2]
            wanted[size + numbers[near]] = True
    assert bool(flags.planes) == (shape not in [(131,), (13, 13, 13)])
    flags.find(rows.astype(np.float64))
    for found, count, wanted in zip(flags.set, flags.counts, expected, strict=True):
        assert found[:count].tolist() == np.flatnonzero(wanted).tolist()
    if flags.planes:
        np.testing.assert_array_equal(Paired(torch.nn.Identity(), flags.grid)(torch.tensor(rows)), expected)


def test_an_update_on_set_flags_is_adams_first_on_all_inputs():
    layout, random = RowLayout(spaces.MultiBinary(150)), np.random.default_rng(0)
    network = FlagValues(layout, 3, (70, 9), 4, 0)
    network.parameters[:] = random.normal(0, 0.3, len(network.parameters))
    plain = MlpValues(network.encoder, 3, (70, 9), False, 4, random)
    plain.parameters[:] = network.parameters
    batch = np.float64(random.random((4, 150)) < 0.1), np.array([0, 2, 1, 0]), np.zeros((4, 1))
    np.testing.assert_allclose(network.chosen(*batch), plain.chosen(*batch), atol=1e-5)
    errors = np.float32([1, -2, 3, 0.5])
    gradient = plain.gradient_of(errors)
    network.improve(errors, RowOptimiser(0.01, network.first.weights, len(gradient)))
    clear = (gradient == 0) | (np.abs(gradient) > 1e-3)
    np.testing.assert_allclose(
        (network.parameters - plain.parameters)[clear], 0.01 * np.sign(gradient[clear]), atol=1e-4
    )


def noise(random, columns):
    return random.normal(size=(601, columns))


def saturated_beside_a_drift(state, random):
    rows = np.tanh(state @ random.normal(size=(3, 200)))
    rows[:, 0] = state[:, 0] + 0.3 * np.sin(np.arange(601) / 5)
    return rows


@pytest.mark.parametrize(
    ("view", "reward", "count"),
    [
        (lambda state, random: state @ random.normal(size=(3, 200)) + 0.1 * noise(random, 200), None, 3),
        (lambda state, random: np.tanh(0.3 * state @ random.normal(size=(3, 200))), None, 3),
        (saturated_beside_a_drift, None, 4),
        (lambda state, random: np.hstack([state, noise(random, 197)]), None, 3),
        (
            lambda state, random: np.hstack([state, noise(random, 197)]),
            lambda rows: rows[:, 9] * rows[:, 8],
            0,
        ),
        (
            lambda state, random: state[:, :1] + 0.2 * noise(random, 200),
            lambda rows: rows[:, 9] - rows[:, 8],
            3,
        ),
        (lambda state, random: noise(random, 200), None, 0),
    ],
    ids=[
        "noisy",
        "bent",
        "saturated beside a drift",
        "padded",
        "a product pays",
        "a small difference pays",
        "unrelated",
    ],
)
def test_components_leave_out_noise_and_nothing_that_pays(view, reward, count):
    random, state = np.random.default_rng(0), np.zeros((601, 3))
    actions = random.normal(size=(600, 3))
    for t in range(600):
        state[t + 1] = 0.8 * state[t] + 0.6 * actions[t]
    rows = view(state, random)
    rows = (rows - rows[:-1].mean(axis=0)) / rows.std(axis=0)
    results = np.column_stack([(reward(rows) if reward else state[:, 0])[:-1], np.ones(600)])
    assert summary(Evidence(rows[:-1], rows[1:], actions, results), np.ones(200, bool)).shape == (200, count)
