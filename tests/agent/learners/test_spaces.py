import copy

import numpy as np
import pytest
from gymnasium import spaces

import stepwire
from stepwire.core.actions import ActionSet
from stepwire.core.rows import RowLayout
from stepwire_protocol.errors import UsageError

ACTION_SPACES = [
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([[2, 3], [1, 2]], start=[[0, -1], [5, 1]]),
    spaces.MultiBinary([2, 2]),
    spaces.Box(-2, 2, (2,)),
    spaces.Box(0, 1, ()),
    spaces.Box(0, 2, (1,), np.int64),
    spaces.Dict([("valve", spaces.Discrete(2)), ("heat", spaces.Box(0, 0.3, (1,)))]),
    spaces.Tuple([spaces.Discrete(2), spaces.Tuple([spaces.MultiBinary(1)])]),
]
OBSERVATION_SPACES = [
    *ACTION_SPACES,
    spaces.Discrete(1),
    spaces.Box(-np.inf, np.inf, (2, 3), np.float64),
    spaces.Box(0, 255, (4, 4, 3), np.uint8),
    spaces.Box(0, 1, (3,), np.bool_),
    spaces.Text(4),
    spaces.OneOf([spaces.Discrete(2), spaces.Box(0, 1, (2,))]),
]


@pytest.mark.parametrize("preset", [None, "paper"])
@pytest.mark.parametrize("space", OBSERVATION_SPACES, ids=str)
def test_any_observation_space_tells_two_situations_apart(space, preset):
    space = copy.deepcopy(space)
    space.seed(1)
    layout = RowLayout(space)
    assert len(layout.names()) == layout.size
    samples = list({tuple(layout.row(each)): each for each in (space.sample() for _ in range(9))}.values())[
        :2
    ]
    agent = stepwire.SarsaP(space, spaces.Discrete(2), seed=0, preset=preset, epsilon=0.5, learning_rate=0.01)
    for _ in range(700):
        for right, observation in enumerate(samples):
            agent.step(observation, float(agent.start(observation) == right), True, False)
    assert [agent.values(each).argmax() for each in samples] == list(range(len(samples)))


@pytest.mark.parametrize("space", ACTION_SPACES, ids=str)
def test_actions_belong_to_their_space_and_map_back(space):
    actions = ActionSet(space)
    assert len(actions) > 1
    for number in range(len(actions)):
        assert space.contains(actions.action(number))
        assert actions.locate(actions.action(number))[0] == number


def test_a_box_is_binned_from_end_to_end():
    assert ActionSet(spaces.Box(-2, 2, (1,))).table[:, 0].tolist() == [-2, -1, 0, 1, 2]


def test_listed_actions_replace_the_bins():
    actions = ActionSet(spaces.Box(-np.inf, np.inf, (1,)), chosen=[-0.1, 7])
    assert [actions.action(0), actions.action(1)] == [np.float32([-0.1]), np.float32([7])]
    assert [actions.locate([value])[0] for value in (-4, 3, 4, 10, 11, np.nan)] == [None, 0, 1, 1, None, None]


def test_an_environment_may_change_its_action_in_place():
    actions = ActionSet(spaces.Box(-2, 2, (1,)))
    actions.action(0)[0] = 0
    assert actions.action(0) == -2


@pytest.mark.parametrize(
    ("space", "chosen", "complaint"),
    [
        (spaces.Box(-np.inf, 1, (1,)), None, "unbounded"),
        (spaces.Box(-1, 1, (17,)), None, "limit of 4,096"),
        (spaces.MultiBinary(100), None, "limit of 4,096"),
        (spaces.Text(3), None, "Actions must be"),
        (spaces.Discrete(3), [0, 3], "outside the action space"),
        (spaces.MultiBinary(1), [0, 256], "outside the action space"),
        (spaces.Discrete(3), [0, 0.5], "not a value"),
        (spaces.Discrete(3), [1, 1], "twice"),
        (spaces.Box(-1, 1, (2,)), [0, 1], "2 number"),
    ],
)
def test_unusable_actions_are_refused(space, chosen, complaint):
    with pytest.raises(UsageError, match=complaint):
        ActionSet(space, chosen=chosen)


@pytest.mark.parametrize(
    "space", [spaces.Sequence(spaces.Discrete(2)), spaces.Discrete(10**9), spaces.Dict()]
)
def test_unusable_observations_are_refused(space):
    with pytest.raises(UsageError, match=r"fixed size|over the limit|no numbers"):
        RowLayout(space)


@pytest.mark.parametrize(
    ("space", "chosen", "mask", "expected"),
    [
        (spaces.Discrete(3, start=5), None, [0, 1, 1], [6, 7]),
        (spaces.Discrete(3), [2, 0], [1, 1, 0], [0]),
        (spaces.Discrete(3), [2, 0, 1], [1, 1, 0], [0, 1]),
        (spaces.MultiDiscrete([2, 3]), None, ([0, 1], [1, 0, 1]), [[1, 0], [1, 2]]),
        (spaces.MultiDiscrete([2, 3]), None, [0, 1, 1, 0, 1], [[1, 0], [1, 2]]),
        (spaces.MultiDiscrete([2, 3]), None, [0, 1, 0, 0, 0, 1], [[0, 1], [1, 2]]),
        (spaces.MultiBinary(2), None, [0, 1, 1, 1], [[1, 0], [1, 1]]),
        (spaces.Box(0, 4, (1,)), None, [0, 0, 0, 1, 0], [[3]]),
    ],
)
@pytest.mark.parametrize("epsilon", [0, 1])
def test_a_mask_limits_choice_and_exploration(space, chosen, mask, expected, epsilon):
    agent = stepwire.SarsaP(spaces.Discrete(2), space, seed=0, actions=chosen, action_bins=5)
    agent.fixed_epsilon = epsilon
    taken = []
    for _ in range(60):
        agent.start(0)
        taken.append(np.asarray(agent.step(1, 1.0, False, False, {"action_mask": mask})).tolist())
    assert all(action in expected for action in taken)
    assert epsilon == 0 or all(action in taken for action in expected)
