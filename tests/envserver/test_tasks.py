"""The built-in tasks against figures worked out from their definitions."""

import itertools
import math

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from stepwire_envserver.loading import make_env
from stepwire_envserver.tasks import TASKS
from stepwire_envserver.tasks.pendulum import TIME_STEP, runge_kutta
from stepwire_protocol.errors import UsageError


def play(env, steps, policy=None):
    """Each step's (observation, reward, terminated, truncated, info), at random unless there is a policy."""
    observation, _ = env.reset(seed=0)
    chance, space = np.random.default_rng(1), env.action_space
    actions = (
        chance.uniform(space.low, space.high, (steps, 1))
        if space.shape
        else chance.integers(space.n, size=steps)
    )
    for action in actions.tolist():
        result = env.step(policy(observation) if policy else action)
        yield result
        observation = env.reset()[0] if result[2] or result[3] else result[0]


@pytest.mark.parametrize("name", TASKS)
def test_gymnasium_accepts_the_task_and_observations_stay_in_bounds(name):
    env = make_env(name, {"render_mode": "rgb_array"})
    check_env(env, skip_render_check=True)
    assert all(step[0] in env.observation_space for step in play(env, 1500))


@pytest.mark.parametrize("name", TASKS)
def test_the_picture_follows_the_state(name):
    env = make_env(name, {"render_mode": "rgb_array"})
    frames = [env.render() for _ in play(env, 8)]
    assert {(frame.dtype.name, frame.shape[2:]) for frame in frames} == {("uint8", (3,))}
    assert len({frame.shape for frame in frames}) == 1
    assert len({frame.tobytes() for frame in frames}) > 1


@pytest.mark.parametrize(
    ("name", "policy", "limit"),
    [
        ("grid-5x6", lambda _: 3, 200),
        ("pendulum", lambda seen: 1 + int(np.clip(round(4 * seen[0] + seen[1]), -1, 1)), 3000),
        ("wet-chicken", None, 1000),
        ("wet-chicken-2d", None, 1000),
    ],
)
def test_the_time_limit_truncates_and_does_not_terminate(name, policy, limit):
    env = make_env(name, {})
    steps = list(play(env, 3 * limit, policy))
    ends = [index for index, step in enumerate(steps) if step[2] or step[3]]
    start, last = next(pair for pair in itertools.pairwise([-1, *ends]) if steps[pair[1]][3])
    assert (last - start, steps[last][2]) == (limit, False)


@pytest.mark.parametrize(
    ("cell", "action", "expected"),
    [
        ((0, 0), 0, ([0, 0], 0, False)),
        ((1, 0), 1, ([1, 0], 0, False)),
        ((1, 4), 1, ([1, 5], 1, True)),
        ((2, 3), 2, ([3, 3], -1, True)),
    ],
    ids=["edge", "wall", "goal", "pit"],
)
def test_a_move_on_the_grid(cell, action, expected):
    env = make_env("grid-5x6", {})
    env.reset(seed=0)
    env.cell = cell
    observation, reward, terminated, _, _ = env.step(action)
    assert (observation.tolist(), reward, terminated) == expected


def test_a_grid_starts_on_any_floor_cell_and_shows_it_as_row_and_column():
    env = make_env("grid-7x8", {})
    env.reset(seed=0)
    starts = {tuple(env.reset()[0]) for _ in range(1000)}
    walls_and_ends = {(1, 2), (1, 3), (1, 4), (1, 7), (3, 2), (3, 5), (4, 2)}
    assert starts == set(itertools.product(range(7), range(8))) - walls_and_ends


def test_random_play_keeps_the_pendulum_up_for_8_5_steps():
    steps = list(play(make_env("pendulum", {}), 50_000))
    assert len(steps) / sum(step[2] for step in steps) == pytest.approx(8.5, abs=0.15)
    for (angle, _), reward, fell, _, _ in steps[:500]:
        assert fell == (abs(angle) > math.pi / 2)
        assert reward == pytest.approx(-1 if fell else -abs(angle) / math.pi)


def test_near_upright_the_pendulum_follows_the_linear_solution():
    # θ″ = (gθ − αu) / (4l/3 − αml), whose solution from rest is θ* + (θ₀ − θ*) cosh(ωt) with θ* = αu/g.
    omega, balance = math.sqrt(9.8 / (2 / 3 - 0.1)), 0.1 * 0.01 / 9.8
    angle, velocity = runge_kutta(1e-3, 0.0, 0.01)
    assert angle == pytest.approx(balance + (1e-3 - balance) * math.cosh(omega * TIME_STEP), rel=1e-4)
    assert velocity == pytest.approx((1e-3 - balance) * omega * math.sinh(omega * TIME_STEP), rel=1e-3)


@pytest.mark.parametrize(("noise", "noisy"), [(False, False), (0, False), (True, True), (3.5, True)])
def test_the_noise_on_the_pendulum_can_be_switched_off(noise, noisy):
    env = make_env("pendulum", {"noise": noise})
    env.reset(seed=0)
    exact = runge_kutta(env.angle, env.velocity, 50.0)
    env.step(2)
    assert ((env.angle, env.velocity) != exact) == noisy


@pytest.mark.parametrize(
    ("full", "partial", "hidden"),
    [("pendulum", "pendulum-angle", "angular_velocity"), ("wet-chicken", "wet-chicken-hidden", "turbulence")],
)
def test_a_hidden_state_task_is_the_same_task_with_one_variable_in_info(full, partial, hidden):
    for seen, half_seen in zip(play(make_env(full, {}), 300), play(make_env(partial, {}), 300), strict=True):
        assert [*half_seen[0], half_seen[4][hidden]] == pytest.approx(seen[0])
        assert half_seen[1:4] == seen[1:4]


def test_random_play_on_wet_chicken_earns_0_113():
    rewards = [step[1] for step in play(make_env("wet-chicken", {}), 200_000)]
    assert np.mean(rewards) == pytest.approx(0.113, abs=0.004)


def test_wet_chicken_2d_has_the_known_optimum():
    env = make_env("wet-chicken-2d", {})
    moves = np.zeros((25, 5, 25))
    for x, y, action in itertools.product(range(5), repeat=3):
        # Outcomes change only where x + aₓ + v + b·eddy crosses a half, so these intervals integrate exactly.
        current = 3 * y / 5
        cuts = np.unique(np.clip((np.arange(-6, 6) + 0.5 - current) / (3.5 - current), -1, 1))
        for low, high in itertools.pairwise(cuts):
            to_x, to_y = env.successor(x, y, action, (low + high) / 2)
            moves[5 * x + y, action, 5 * to_x + to_y] += (high - low) / 2
    reward, values = np.repeat(np.arange(5), 5), np.zeros(25)
    for _ in range(400):
        q = moves @ (reward + env.metadata["gamma"] * values)
        values = q.max(axis=1)

    def long_run(chain):
        return np.linalg.matrix_power(chain, 1000)[0] @ reward

    assert values[0] == pytest.approx(43.08, abs=0.005)
    assert long_run(moves[np.arange(25), q.argmax(axis=1)]) == pytest.approx(2.2931, abs=5e-5)
    assert long_run(moves.mean(axis=1)) == pytest.approx(1.0738, abs=5e-5)
    assert np.mean([step[1] for step in play(env, 100_000)]) == pytest.approx(1.0738, abs=0.02)


@pytest.mark.parametrize("action", [-1, 3])
def test_an_action_out_of_range_is_refused(action):
    env = make_env("pendulum", {})
    env.reset(seed=0)
    with pytest.raises(ValueError, match="from 0 to 2"):
        env.step(action)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("pendulum", {"noise": "loud"}, "noise must be"),
        ("pendulum", {"noice": 0}, "Did you mean noise"),
        ("wet-chicken", {"max_episode_steps": 0}, "above 0"),
        ("wet-chicken", {"render_mode": "human"}, "rgb_array"),
    ],
)
def test_a_bad_argument_is_named(name, arguments, message):
    with pytest.raises(UsageError, match=message):
        make_env(name, arguments)
