"""The other ways to step an environment in another process, each written as its users would write it."""

import contextlib
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import gymnasium
import msgpack
import numpy as np
import zmq

Step = Callable[[int], Any]
EVENTS, POLLIN = int(zmq.EVENTS), int(zmq.POLLIN)
OBSERVATION, REWARD, ACTION = 1, 2, 1


class Camera(gymnasium.Env[Any, Any]):
    """Hands out pictures that it has drawn beforehand, so that only their transport is timed."""

    def __init__(self, shape: list[int]) -> None:
        self.observation_space = gymnasium.spaces.Box(0, 255, tuple(shape), np.uint8)
        self.action_space = gymnasium.spaces.Discrete(2)
        self.pictures = [self.observation_space.sample() for _ in range(2)]

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self.pictures[0], {}

    def step(self, action: Any) -> Any:
        return self.pictures[action], 0.0, False, False, {}


def stepper(env: Any) -> Step:
    """A step, or a reset if the episode has ended, just as in AsyncVectorEnv and dm_env_rpc."""
    env.reset(seed=0)
    over = False

    def step(action: int) -> Any:
        nonlocal over
        if over:
            over = False
            return env.reset()[0]
        observation, _, terminated, truncated, _ = env.step(action)
        over = terminated or truncated
        return observation

    return step


@contextlib.contextmanager
def _served(target: Callable[[str], None]) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        process = multiprocessing.get_context("spawn").Process(target=target, args=(f"{folder}/socket",))
        process.start()
        try:
            yield f"{folder}/socket"
        finally:
            process.kill()
            process.join()


def _receive(socket: zmq.Socket[bytes], spin: bool) -> Any:
    give_up = time.perf_counter() + 0.001
    while spin and not int(socket.get(EVENTS)) & POLLIN and time.perf_counter() < give_up:
        os.sched_yield()
    return msgpack.unpackb(socket.recv())


def _serve_rep(spin: bool, path: str) -> None:
    env = gymnasium.make("CartPole-v1", disable_env_checker=True)
    socket = zmq.Context().socket(zmq.REP)
    socket.bind(f"ipc://{path}")
    while True:
        request = _receive(socket, spin)
        result: Any = env.step(request["action"]) if "action" in request else env.reset(seed=request["seed"])
        socket.send(msgpack.packb([result[0].tobytes(), *result[1:]]))


class _ReqEnv:
    def __init__(self, socket: zmq.Socket[bytes], spin: bool) -> None:
        self.socket, self.spin = socket, spin

    def call(self, request: dict[str, Any]) -> Any:
        self.socket.send(msgpack.packb(request))
        observation, *rest = _receive(self.socket, self.spin)
        return np.frombuffer(observation, np.float32), *rest

    def reset(self, seed: int | None = None) -> Any:
        return self.call({"seed": seed})

    def step(self, action: int) -> Any:
        return self.call({"action": action})


@contextlib.contextmanager
def req_rep(spin: bool = False) -> Iterator[Any]:
    """CartPole behind a plain REQ/REP loop over ipc, with no checks. Spinning, it shows libzmq's floor."""
    with (
        _served(partial(_serve_rep, spin)) as path,
        zmq.Context() as context,
        context.socket(zmq.REQ) as socket,
    ):
        socket.connect(f"ipc://{path}")
        yield _ReqEnv(socket, spin)


def _serve_dm_env_rpc(path: str) -> None:
    import grpc
    from dm_env_rpc.v1 import dm_env_rpc_pb2 as pb
    from dm_env_rpc.v1 import dm_env_rpc_pb2_grpc, spec_manager

    env = gymnasium.make("CartPole-v1", disable_env_checker=True)
    specs = pb.ActionObservationSpecs(
        actions={ACTION: pb.TensorSpec(name="action", dtype=pb.INT64)},
        observations={
            OBSERVATION: pb.TensorSpec(name="observation", shape=[4], dtype=pb.FLOAT),
            REWARD: pb.TensorSpec(name="reward", dtype=pb.DOUBLE),
        },
    )
    actions, observations = (spec_manager.SpecManager(s) for s in (specs.actions, specs.observations))

    def process(requests: Any, context: Any) -> Iterator[Any]:
        over = True
        for request in requests:
            kind = request.WhichOneof("payload")
            if kind != "step":
                over = True
                reply = {"specs": specs} if kind in ("join_world", "reset") else {}
                yield pb.EnvironmentResponse(**{kind: reply})
                continue
            if over:
                observation, reward, over = env.reset()[0], 0.0, False
            else:
                action = actions.unpack(request.step.actions)["action"]
                observation, gain, terminated, truncated, _ = env.step(action)
                reward, over = float(gain), terminated or truncated
            packed = observations.pack({"observation": observation, "reward": reward})
            state = pb.TERMINATED if over else pb.RUNNING
            yield pb.EnvironmentResponse(step=pb.StepResponse(state=state, observations=packed))

    server = grpc.server(ThreadPoolExecutor(1))
    servicer = type("Servicer", (), {"Process": staticmethod(process)})()
    dm_env_rpc_pb2_grpc.add_EnvironmentServicer_to_server(servicer, server)
    server.add_insecure_port(f"unix:{path}")
    server.start()
    server.wait_for_termination()


@contextlib.contextmanager
def dm_env_rpc() -> Iterator[Step]:
    """CartPole through dm_env_rpc's own adaptor, over a Unix socket."""
    import grpc
    from dm_env_rpc.v1 import connection, dm_env_adaptor

    with _served(_serve_dm_env_rpc) as path, grpc.insecure_channel(f"unix:{path}") as channel:
        grpc.channel_ready_future(channel).result(60)
        env = dm_env_adaptor.join_world(connection.Connection(channel), "cartpole", {})
        env.reset()
        yield lambda action: env.step({"action": action}).observation["observation"]
