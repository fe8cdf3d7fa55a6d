import numpy as np
import pytest
from gymnasium import spaces

from stepwire.core.ranges import ActionRanges
from stepwire.core.rows import RowLayout
from stepwire.guard.aims import Aims, Wishes
from stepwire.guard.increments import IncrementModel
from stepwire.guard.steering import Steering

AIMS = Aims(Wishes(track=("y=0",), limit=("y<10",)), ["y"])
STEERING = Steering(
    RowLayout(spaces.Box(-np.inf, np.inf, (1,))), ActionRanges(spaces.Box(-1, 1, (1,))), AIMS, True
)


def lag_with_dead_time(delay, steps=1000):
    """y′ = 0.9 y + 0.5 u, `delay` steps late, about an offset."""
    actions, readings = np.random.default_rng(0).uniform(-1, 1, steps), np.zeros(steps)
    for t in range(delay, steps - 1):
        readings[t + 1] = 0.9 * readings[t] + 0.5 * actions[t - delay]
    return np.column_stack([np.arange(steps), readings + 1e6, actions])


@pytest.mark.parametrize("delay", [0, 3, 20])
def test_the_forecast_is_the_plants_own_step_response(delay):
    forecast = IncrementModel.fitted(lag_with_dead_time(delay), STEERING).forecast(STEERING, AIMS)
    np.testing.assert_allclose(forecast.effect[0], 5 * (1 - 0.9 ** np.arange(1, 5)), rtol=1e-3)
    np.testing.assert_allclose(forecast.margin, -10, atol=0.01)


def test_a_model_that_explodes_gives_no_forecast():
    model = IncrementModel(
        np.array([[1.2, 0], [0, 0]]), np.array([[0.1], [1]]), np.array([0.05]), np.array([5.0])
    )
    assert model.forecast(STEERING, AIMS) is None
