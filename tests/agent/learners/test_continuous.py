"""Actions that are not listed."""

import math
import time

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import stepwire
from stepwire.core.errors import BadStep
from stepwire.learners.pace import PATIENCE, Pace
from stepwire.learners.random_player import RandomPlayer
from stepwire_protocol.errors import UsageError
from tests.agent.learners.playing import LEARNERS, play, small_module
from tests.plants import Aim, trained

SMALL = {"hidden": (64, 64), "replay": 31, "updates": 1}
VALVE = spaces.Box(0, 100, (1,))
MIXED = spaces.Dict(pump=spaces.Discrete(3, start=-1), valve=VALVE, lamps=spaces.MultiBinary(2))


def miss(agent, env):
    return -stepwire.evaluate(agent, env, episodes=100)["mean_return"]


@pytest.mark.parametrize(
    ("learner", "preset"), [*((learner, None) for learner in LEARNERS), (stepwire.SarsaLambda, "streaming")]
)
def test_every_learner_gets_finer_than_five_bins(learner, preset):
    env = Aim(VALVE)
    agent = trained(env, 12_000 if preset else 1500, learner, preset=preset, smoothness=0)
    # Five bins miss a uniform goal by 1/16 on average.
    assert miss(agent, env) < 1 / 16 * 0.7


@pytest.mark.parametrize(
    ("space", "least"),
    [
        (spaces.Box(np.array([1e9, -3e-7, 5]), np.array([1e9 + 1, 1e-7, 5]), dtype=np.float64), 0),
        (spaces.Box(-1, 1, (2, 3)), 0),
        (spaces.Box(-3, 200, (), np.int16), 0),
        (MIXED, (1 / 8 + 2 / 4) / 4),
        (spaces.MultiBinary(13), 1 / 4),
    ],
    ids=["odd-bounds", "matrix", "integers", "mixed", "8192-actions"],
)
def test_each_kind_of_space_is_learned(space, least):
    env = Aim(space)
    assert miss(trained(env, 2500, **SMALL), env) < least + 0.06


def test_the_widest_action_is_taken_and_a_wider_one_refused():
    env = Aim(spaces.Box(-1, 1, (256,)))
    assert trained(env, 5).steps == 5
    with pytest.raises(UsageError, match="limit of 256 dimensions"):
        stepwire.SarsaP(env.observation_space, spaces.Box(-1, 1, (257,)))
    with pytest.raises(UsageError, match="unbounded"):
        stepwire.SarsaP(env.observation_space, spaces.Box(0, np.inf, (1,)))


def test_a_mask_binds_the_discrete_columns():
    env = Aim(MIXED, masked=True)
    agent = trained(env, 400, **SMALL)
    assert (agent.steps, len(stepwire.evaluate(agent, env, episodes=50)["returns"])) == (400, 50)
    with pytest.raises(BadStep, match="allows no action"):
        agent.start([0.5], {"action_mask": [0, 0, 0, 1, 1, 1, 1]})
    with pytest.raises(BadStep, match="have 7 values"):
        agent.start([0.5], {"action_mask": [1, 1]})


@pytest.mark.parametrize(
    ("keywords", "count"),
    [
        ({}, 0),
        ({"action_bins": 3}, 3),
        ({"actions": [0, 10]}, 2),
        ({"preset": "paper"}, 5),
        ({"network": "table"}, 5),
        ({"network": small_module}, 5),
    ],
)
def test_a_list_is_given_where_it_is_asked_for_or_needed(keywords, count, tmp_path):
    stepwire.Sarsa(spaces.Discrete(2), VALVE, **keywords).save(tmp_path / "agent")
    network = small_module if keywords.get("network") is small_module else None
    assert len(stepwire.load(tmp_path / "agent", network=network).actions) == count


def test_values_are_given_for_any_actions():
    env = Aim(VALVE)
    agent = trained(env, 1500)
    np.testing.assert_allclose(agent.values([0.3], [[10], [60], [90]]), [-0.2, -0.3, -0.6], atol=0.04)
    np.testing.assert_array_equal(agent.values([0.3]), agent.values([0.3], [[0], [25], [50], [75], [100]]))
    with pytest.raises(UsageError, match="not near any"):
        agent.values([0.3], [[101]])
    binned = trained(env, 100, action_bins=5)
    np.testing.assert_array_equal(binned.values([0.3], [[75], [0]]), binned.values([0.3])[[3, 0]])


def test_what_was_applied_is_learned_from():
    agent = stepwire.SarsaP(spaces.Box(0, 1, (1,)), VALVE, seed=0)
    agent.start([0.0])
    for applied in (12.5, 1000, np.nan, 99):
        agent.step([0.0], 0.0, False, False, {"applied_action": np.float32([applied])})
    stored = {name: np.asarray(column) for name, column in agent.experience.replay.state().items()}
    assert stored["actions"][stored["back"] > 0].tolist() == [[12.5], [99]]


@pytest.mark.parametrize("seed", range(4))
def test_a_span_is_the_discounted_sum_of_its_own_episodes_steps(seed):
    """Each observation is 1,000 times its episode's number, plus its age, which is also the reward."""
    agent = stepwire.Sarsa(spaces.Box(0, np.inf, (1,)), VALVE, seed=0, gamma=0.5, updates=0)
    chance, ages, ends = np.random.default_rng(seed), {}, {}
    streams = [agent.stream() for _ in range(1 + seed)]
    for step in range(300):
        number = chance.integers(len(streams))
        if number not in ages:
            ages[number] = 1000.0 * step
            streams[number].start([ages[number]])
        ages[number] += 1
        terminated, truncated = (chance.random(2) < 0.08).tolist()
        streams[number].act([ages[number]], ages[number] % 1000 % 2, terminated, truncated)
        streams[number].learn()
        ends[ages[number] // 1000] = ages[number], terminated
        if terminated or truncated:
            del ages[number]
    agent.experience.draw_spans(batch := agent.task.batch(500), 0, 3)
    for start, end, reward, continues in zip(
        batch.states[:, 0], batch.successors[:, 0], batch.rewards, batch.continues, strict=True
    ):
        last, terminated = ends[start // 1000]
        assert end == min(start + 3, last)
        assert reward == sum(0.5**k * ((start + 1 + k) % 2) for k in range(int(end - start)))
        assert continues == (0 if terminated and end == last else 0.5 ** (end - start - 1))


def test_the_pendulum_is_swung_up_in_ten_episodes_and_smoothness_spares_the_motor():
    def moves(agent):
        return np.abs(np.diff(np.ravel(play(agent.frozen(), gymnasium.make("Pendulum-v1"), 999)))).mean()

    smooth, free = (trained(gymnasium.make("Pendulum-v1"), 2000, **each) for each in ({}, {"smoothness": 0}))
    assert stepwire.evaluate(smooth, gymnasium.make("Pendulum-v1"))["mean_return"] > -250
    assert moves(smooth) < moves(free)


def test_curiosity_finds_a_reward_that_noise_does_not():
    env = gymnasium.make("MountainCarContinuous-v0")
    assert stepwire.evaluate(trained(env, 4000), env, episodes=3)["mean_return"] > 80


def test_no_drill_starts_that_would_outlast_the_time_left(monkeypatch, caplog):
    clock, done = [0.0], []
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])

    def drill(name, seconds):
        return lambda: (done.append(name), clock.__setitem__(0, clock[0] + seconds))

    pace = Pace([drill("a", 1.0), drill("long", 9.0), drill("b", 1.0), drill("c", 1.0)])
    pace.practise(math.inf, True)
    for _ in range(6):
        pace.practise(until := clock[0] + 2.5, True)
        assert clock[0] < until
    assert done[4:] == ["a", "b", "c", "a", "b", "c", "a", "b", "c"]
    for _ in range(PATIENCE + 1):
        pace.practise(clock[0] + 0.5, False)
    assert "leaves no time" in caplog.text


def test_a_step_with_no_time_left_is_stored_but_not_learned_from():
    agent = stepwire.SarsaP(spaces.Box(0, 1, (1,)), VALVE, seed=0)
    (stream := agent.stream()).start([0.0])
    stream.act([1.0], 1.0, False, False)
    stream.learn(until=0.0)
    assert (agent.steps, agent.experience.replay.size, agent.diagnostics()["value_updates"]) == (1, 1, 0)


def test_the_commands_take_continuous_actions(cli):
    assert cli("train", "Pendulum-v1", "--num-envs", 2, "--steps", 300, "--record", "--out", "run").code == 0
    actions = np.genfromtxt("run/steps.csv", delimiter=",", names=True, deletechars="")["action[0]"]
    assert len(np.unique(actions)) > 100
    for kind in ("map", "rollouts"):
        assert cli("plot", "run", "--kind", kind, "--out", f"{kind}.png").code == 0
    assert cli("train", "Pendulum-v1", "--show-settings", "--json").json["updates"] == 3


def test_random_play_covers_actions_too_many_to_list():
    space = spaces.Dict(
        arm=spaces.Box(-1, 1, (6,)), gear=spaces.Box(0, 9, (), np.int64), pump=spaces.Discrete(2)
    )
    env = Aim(space, masked=True)
    rows = np.array(
        [env.layout.row(each) for each in play(RandomPlayer(env.observation_space, space, seed=0), env, 600)]
    )
    np.testing.assert_allclose(rows.mean(axis=0), [0] * 6 + [4.5, 0.5], atol=0.08, rtol=0.08)
    assert set(rows[:, 6]) == set(range(10))


@pytest.mark.parametrize(("centre", "gain", "forgets"), [(0, -1, True), (8, 1, False)])
def test_steps_are_dropped_when_the_plant_changes_but_not_when_it_goes_somewhere_new(centre, gain, forgets):
    agent, chance = (
        stepwire.SarsaP(spaces.Box(-np.inf, np.inf, (1,)), VALVE, seed=0, history=0),
        np.random.default_rng(0),
    )
    for step in range(6400):
        x, later = chance.normal() + centre * (step >= 6000), step >= 6000
        push = agent.start([x])[0] / 100 - 0.5
        wobble = np.sin(40 * x) if x > 4 else 0
        agent.step([x + push * (gain if later else 1) + wobble], -abs(push - np.tanh(x) / 3), False, True)
    assert (agent.experience.replay.size < 6400) == forgets
