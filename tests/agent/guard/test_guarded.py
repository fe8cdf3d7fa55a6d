"""An agent beside a baseline, or within limits."""

import json

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

import stepwire
from stepwire.core.errors import RecurringFault
from stepwire.export import export_onnx
from stepwire.guard.aims import Aims, Wishes
from stepwire.run.runner import Runner
from stepwire.store.config import Plan
from stepwire.store.folder import RunFolder
from stepwire_envserver.tasks.heat_exchanger import PI, HeatExchanger
from stepwire_protocol.errors import UsageError
from tests.agent.run.test_resume import stored

QUICK = {"updates": 1, "history": 0}


class Tank(gymnasium.Env):
    """A level follows its valve two steps late. It keeps each episode's levels and actions."""

    observation_space = spaces.Box(0, 200, (2,))

    def __init__(self, discrete=False, goals=(30, 70)):
        self.metadata = {"sensor_names": ["level", "goal"]}
        self.action_space = spaces.Discrete(2) if discrete else spaces.Box(0, 100, (1,))
        self.goals, self.episodes = goals, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.goal = self.np_random.uniform(30, 50), self.np_random.uniform(*self.goals)
        self.pipe = [self.level] * 2
        self.episodes.append([])
        return np.float32([self.level, self.goal]), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.episodes[-1].append((np.float32(self.level), np.float32(self.goal), float(np.ravel(action)[0])))
        self.pipe.append(
            100.0 * action if isinstance(self.action_space, spaces.Discrete) else float(action[0])
        )
        self.level += 0.1 * (self.pipe.pop(0) - self.level) + self.np_random.normal(0, 0.02)
        reward = -abs(self.level - self.goal)
        return np.float32([self.level, self.goal]), float(reward), False, len(self.episodes[-1]) == 100, {}


class Sluggish:
    def __init__(self):
        self.valve = None

    def __call__(self, observation):
        level, goal = map(float, observation)
        self.valve = (level if self.valve is None else self.valve) + 0.02 * (goal - level)
        return [self.valve]


def thermostat(observation):
    return int(observation[0] < observation[1])


def trained(env, steps, learner=stepwire.SarsaP, settings=QUICK, **keywords):
    agent = learner(env.observation_space, env.action_space, seed=0, **settings)
    stepwire.train(agent, env, steps=steps, **keywords)
    return agent


def promoted(row):
    return row.get("promotions", 0) > 0


def baseline_actions(episode, make=Sluggish):
    controller = make()
    return np.array([np.float32(controller(step[:2]))[0] for step in episode], np.float64)


def test_it_starts_as_the_baseline_and_takes_over_once_it_is_better():
    agent = trained(env := Tank(), 3000, baseline=Sluggish, track="level=goal")
    for episode in env.episodes[:4]:
        np.testing.assert_array_equal(np.array(episode)[:, 2], baseline_actions(episode))
    result = stepwire.evaluate(agent, Tank(), baseline=Sluggish)
    assert result["mean_return"] > 0.5 * result["baseline_return"]
    assert 0 < result["gain_interval"][0] < result["gain"] < result["gain_interval"][1]
    assert result["baseline_return"] == stepwire.evaluate(Sluggish, Tank())["mean_return"]


def test_the_learner_alone_can_win_by_correcting_the_baseline():
    agent = trained(Tank(goals=(65, 70)), 30_000, baseline=Sluggish, callback=promoted)
    assert (agent.steps > 4000, agent.frozen().in_control()["controller"]) == (True, "the learner")
    assert stepwire.evaluate(agent, Tank(goals=(65, 70)), baseline=Sluggish)["gain_interval"][0] > 0


def test_a_track_alone_needs_no_baseline():
    agent = trained(Tank(), 2500, track={"level": "goal"})
    assert stepwire.evaluate(agent, Tank(), baseline=Sluggish)["gain_interval"][0] > 0


@pytest.mark.parametrize("authority", [0, 0.03])
def test_authority_is_exact(authority):
    trained(env := Tank(), 2000, baseline=Sluggish, track="level=goal", authority=authority)
    strays = [np.abs(np.array(each)[:, 2] - baseline_actions(each)).max() for each in env.episodes if each]
    assert 99.9 * authority <= max(strays) <= 100 * authority


def test_without_authority_nothing_is_said_to_be_on_trial():
    env, rows = Tank(), []
    agent = stepwire.SarsaP(env.observation_space, env.action_space, seed=0, **QUICK)
    guard = {"baseline": Sluggish, "track": "level=goal", "authority": 0}
    stepwire.train(agent, env, steps=3000, callback=rows.append, **guard)
    assert {row["in_control"] for row in rows} == {0}
    assert "only watches" in agent.guarded.in_control()["reason"]


@pytest.mark.parametrize("guard", [{}, {"baseline": Sluggish, "track": "level=goal"}])
def test_max_move_is_exact_in_training_trials_and_afterwards(guard):
    agent = trained(env := Tank(), 3000, settings=QUICK | {"exploration_steps": 50}, max_move="2%", **guard)
    stepwire.evaluate(agent, env)
    moves = [np.abs(np.diff(np.array(each)[:, 2])).max() for each in env.episodes if len(each) > 1]
    assert 1.99 < max(moves) <= 2


@pytest.mark.parametrize("discrete", [False, True])
def test_a_limit_holds_against_a_reward_that_pays_for_crossing_it(discrete):
    agent = trained(env := Tank(discrete, goals=(85, 90)), 3000, limit="level<70")
    levels = np.array([step[0] for episode in env.episodes[3:] for step in episode])
    assert (52 if discrete else 62) < np.quantile(levels, 0.9) <= levels.max() < 70
    assert stepwire.evaluate(agent, env)["violations"] == 0


def test_a_hand_back_does_not_bump_the_valve():
    agent = trained(Tank(), 3000, baseline=Sluggish, track="level=goal").frozen()
    env, actions = Tank(goals=(69, 70)), []
    actions.append(agent.start(*env.reset(seed=0)))
    for step in range(60):
        agent.handed_back = step >= 20
        actions.append(agent.step(*env.step(actions[-1])))
    assert abs(baseline_actions(env.episodes[0])[21] - actions[21][0]) > 10
    assert np.abs(np.diff(np.ravel(actions[20:]))).max() < 1.5


@pytest.mark.parametrize("learner", [stepwire.Sarsa, stepwire.NRR])
def test_a_discrete_baseline_goes_with_any_learner(learner):
    settings = {"refit_updates": 5} if learner is stepwire.NRR else {}
    agent = trained(env := Tank(discrete=True), 1000, learner, settings, baseline=thermostat)
    agreeing = [np.mean([thermostat(step) == step[2] for step in each]) for each in env.episodes if each]
    assert agreeing[:4] == [1] * 4
    assert 0.85 < np.mean(agreeing[4:]) < 1
    assert agent.guarded.learner.steps == 1000


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        (lambda: 1 / 0, "failed: ZeroDivisionError"),
        (lambda: [np.nan], "no action of"),
        (lambda: [1, 2], "no action of"),
    ],
)
def test_a_baseline_that_fails_is_a_named_fault(fault, complaint, tmp_path, caplog, short_pauses):
    calls = iter(range(10**6))

    def flaky(observation):
        return fault() if next(calls) == 150 else [50.0]

    agent = stepwire.SarsaP(Tank.observation_space, Tank().action_space, **QUICK)
    result = stepwire.train(agent, Tank(), steps=300, baseline=flaky, out=tmp_path)
    assert (result["faults"], stepwire.load(tmp_path, baseline=flaky).steps) == (1, 300)
    assert "The baseline flaky" in caplog.text
    assert complaint in caplog.text
    with pytest.raises(RecurringFault, match=complaint):
        trained(env := Tank(), 10, baseline=lambda observation: fault())
    assert not any(env.episodes)


@pytest.mark.parametrize(
    ("guard", "stops"),
    [
        ({"baseline": Sluggish, "track": "level=goal", "limit": "level<80"}, [250, 530, 850, 1420, 1700]),
        ({"baseline": Sluggish}, [4030, 4260, 4500]),
        ({"max_move": 0.1, "limit": "level<70"}, [130, 420]),
    ],
    ids=["tracker", "learner", "limits"],
)
def test_a_guarded_run_resumes_exactly(guard, stops, tmp_path):
    trained(Tank(), stops[-1], out=tmp_path / "unbroken", **guard)
    trained(Tank(), stops[0], out=tmp_path / "broken", **guard)
    for steps in stops[1:]:
        with RunFolder(tmp_path / "broken").lock() as folder:
            agent = stepwire.load(folder.path, "latest", baseline=Sluggish)
            runner = Runner(agent, [Tank()], Plan(steps=steps), folder.config.seed, folder)
            runner.resume(folder.read("latest"))
            runner.run()
    assert stored(tmp_path / "broken") == stored(tmp_path / "unbroken")


@pytest.mark.parametrize(
    ("discrete", "steps", "guard"),
    [
        (False, 5000, {"baseline": Sluggish, "track": "level=goal", "limit": "level<65", "max_move": 0.1}),
        (False, 30_000, {"baseline": Sluggish, "authority": 0.1}),
        (True, 600, {"limit": "level<55"}),
    ],
    ids=["tracker", "learner", "discrete"],
)
def test_the_exported_graph_includes_the_guard(discrete, steps, guard, tmp_path):
    policy = trained(
        Tank(discrete, (65, 70) if steps > 5000 else (30, 70)), steps, callback=promoted, **guard
    ).frozen()
    assert discrete or policy.in_control()["role"] == "champion"
    export_onnx(policy, tmp_path / "policy.onnx")
    session, env, baseline = (
        onnxruntime.InferenceSession(tmp_path / "policy.onnx"),
        Tank(discrete, (68, 70)),
        Sluggish(),
    )
    observation, _ = env.reset(seed=1)
    action, state = policy.start(observation), np.zeros((1, session.get_inputs()[-1].shape[1]), np.float32)
    while action is not None:
        inputs = {"observation": observation[None], "state": state}
        inputs |= {} if discrete else {"baseline_action": np.float32([baseline(observation)])}
        chosen, state = session.run(["action", "next_state"], inputs)
        np.testing.assert_allclose(chosen[0], action, atol=0.01)
        observation, *outcome = env.step(action)
        action = policy.step(observation, *outcome)


@pytest.mark.parametrize(
    ("wishes", "complaint"),
    [
        ({"track": "levle=goal"}, "no sensor 'levle'.*level"),
        ({"track": "level"}, "SENSOR=SENSOR"),
        ({"track": "level=level"}, "its own set point"),
        ({"limit": "level=3"}, "in quotes"),
        ({"limit": "level<nan"}, "in quotes"),
        ({"max_move": "5"}, "such as 5%"),
        ({"max_move": 0}, "such as 5%"),
        ({"authority": 0.3}, "Name one with --baseline"),
        ({"baseline": "pid"}, "file.py:Name"),
    ],
)
def test_a_wish_that_makes_no_sense_is_refused_before_any_step(wishes, complaint):
    with pytest.raises(UsageError, match=complaint):
        trained(env := Tank(), 10, **wishes)
    assert not env.episodes


def test_given_limits_add_to_the_simulators_and_given_tracks_replace_them():
    wishes = Wishes.of(HeatExchanger().metadata, track="Temp = 60", limit="FLOW >= 0.5")
    aims, row = Aims(wishes, ["temp", "setpoint", "flow"]), np.array([86.0, 70, 0.25])
    assert (row @ aims.error_map - aims.goals).tolist() == [26]
    assert (row @ aims.excess_map - aims.bounds).tolist() == [0.25, 1]
    assert not Wishes.of(HeatExchanger().metadata, track="none", limit="none")


def test_a_simulator_declares_its_own_guard_over_the_wire(cli):
    assert cli("train", "heat-exchanger", "--seed", 0, "--steps", 600, "--out", "run").code == 0
    metrics = RunFolder("run").metrics()
    assert (metrics["in_control"] == 0).all()
    assert (metrics["info.error"] > 0).all()
    words = ["--episodes", 2, "--episode-cap", 200, "--json"]
    own = cli("eval", "run", "--baseline", "info", *words).json
    assert (own["gain"], own["violations"], own["travel"]) == (0, 0, own["baseline_travel"])
    controller = f"{PI.__module__}:PI"
    assert cli("eval", controller, "heat-exchanger", *words).json["returns"] == own["returns"]
    assert "Resuming exactly" in cli("resume", "run", "--steps", 700).err
    assert cli("plot", "run", "--kind", "trend", "--out", "trend.png").code == 0


def test_a_stored_run_never_imports_its_baseline(cli):
    controller = f"{PI.__module__}:PI"
    assert cli("train", "heat-exchanger", "--baseline", controller, "--steps", 20, "--out", "run").code == 0
    for command in (["eval", "run"], ["resume", "run"], ["deploy", "run", "heat-exchanger"]):
        refused = cli(*command)
        assert (refused.code, "--baseline file.py:PI" in refused.err) == (2, True)
    assert cli("deploy", "run", "heat-exchanger", "--baseline", controller, "--steps", 20).code == 0
    assert (
        json.loads(cli("export", "run", "--onnx", "policy.onnx", "--json").out)["inputs"][1]
        == "baseline_action"
    )


def test_a_second_training_goes_on_with_the_contest_and_every_stream_is_guarded():
    agent = trained(Tank(), 450, baseline=Sluggish, track="level=goal", max_move=0.2)
    stepwire.train(agent, Tank(), steps=2500)
    assert (agent.steps, agent.frozen().in_control()["role"]) == (2950, "champion")
    agent.freeze()
    assert agent.stream().start(np.float32([40, 70])) == np.float32([40.6])


def test_a_turn_that_was_partly_handed_back_is_not_scored():
    agent, env = trained(Tank(), 200, baseline=Sluggish), Tank()
    action = agent.start(*env.reset(seed=0))
    for step in range(300):
        agent.guarded.handed_back = 10 <= step < 60
        action = agent.step(*env.step(action))
        action = agent.start(*env.reset()) if action is None else action
    assert [score.steps for score in agent.guarded.referee.record.standings.baseline.scores] == [100] * 3


def test_a_guard_is_never_dropped_or_widened_without_a_word():
    with pytest.raises(UsageError, match="beyond those listed"):
        trained(Tank(), 10, settings={"actions": [40, 50]}, baseline=Sluggish)
    limited = trained(Tank(), 10, max_move=0.1)
    for change in ({"baseline": Sluggish}, {"max_move": 0.2}, {"limit": "level<70"}):
        with pytest.raises(UsageError, match="An agent keeps"):
            stepwire.train(limited, Tank(), steps=10, **change)


def test_a_run_that_had_no_baseline_becomes_a_challenger(cli):
    unguarded = ["--baseline", "none", "--track", "none", "--limit", "none", "--set", "updates=1"]
    assert cli("train", "heat-exchanger", *unguarded, "--steps", 50, "--out", "alone").code == 0
    assert "in_control" not in RunFolder("alone").metrics()
    assert (
        cli(
            "train", "heat-exchanger", "--from", "alone", "--num-envs", 2, "--steps", 200, "--out", "run"
        ).code
        == 0
    )
    agent = stepwire.load("run")
    assert (agent.corrects, agent.learner.steps, agent.in_control()["role"]) == (False, 250, "baseline")
