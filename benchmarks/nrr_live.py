"""NRR and RNRR learning live.

python -m benchmarks.nrr_live cartpole    steps until CartPole-v1 is solved, from nothing
python -m benchmarks.nrr_live onward      whether a fitted policy still balances after each live refit
python -m benchmarks.nrr_live real-time   deadlines missed at a period of 10 ms, beside Sarsa
"""

import sys
import tempfile

import stepwire
from benchmarks.running import running
from stepwire.learners.nrr import NRR, RNRR
from stepwire.reproduce.judging import balances, fitted, greedy, random_log
from stepwire.store.folder import RunFolder
from stepwire_envserver.loading import make_env

SEEDS = range(3)


def cartpole() -> None:
    for seed in range(12):
        env, second = make_env("CartPole-v1", {}), make_env("CartPole-v1", {})
        agent = NRR(env.observation_space, env.action_space, seed=seed)
        result = stepwire.train(agent, env, steps=5000, stop_at=475, eval_every=250, eval_env=second)
        print(f"seed {seed}: return {result['eval_return']:.0f} after {result['steps']:,} steps", flush=True)


def onward() -> None:
    for learner, task, size in [(NRR, "pendulum", 200), (RNRR, "pendulum-angle", 2000)]:
        for seed in SEEDS:
            agent = fitted(learner, task, random_log(task, size, seed, noise=0), seed)
            env, policies = make_env(task, {"noise": 0}), [agent.frozen()]
            for _ in range(4):
                stepwire.train(agent, env, steps=100)
                policies.append(agent.frozen())
            verdicts = [balances(greedy(policy), task, seed, noise=0) for policy in policies]
            print(f"{learner.algo} seed {seed}: {verdicts}", flush=True)


def real_time() -> None:
    for algo in ("sarsa", "nrr", "rnrr"):
        with tempfile.TemporaryDirectory() as folder:
            endpoint, run = f"ipc://{folder}/plant", f"{folder}/run"
            with (
                running("serve", "wet-chicken", "--bind", endpoint, "--period", "10ms", "--fallback", 1),
                running("train", endpoint, "--algo", algo, "--steps", 1000, "--out", run) as agent,
            ):
                agent.communicate()
            rows = RunFolder(run).metrics()
            p50, p99 = (max(rows[f"latency_p{share}_us"]) for share in (50, 99))
            print(
                f"{algo}: missed {rows['missed'][-1]:.0f}, {rows.get('fits', [0])[-1]:.0f} refits; "
                f"latency in the worst 100 steps: p50 {p50:.0f} µs, p99 {p99:.0f} µs"
            )


if __name__ == "__main__":
    {"cartpole": cartpole, "onward": onward, "real-time": real_time}[sys.argv[1]]()
