"""Each example simulator passes `check` and is trained to a good policy."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from stepwire.check import check
from tests.toolchains import require

EXAMPLES = Path(__file__).parents[2] / "envserver/examples"
STEPWIRE = [sys.executable, "-m", "stepwire"]

# Both hosts are namespaces inside a user namespace, so this needs no privilege and touches no real network.
TWO_HOSTS = """
set -e
simulator=$1 keys=$2
shift 2
ip link add agent type veth peer name plant
ip address add 10.77.0.1/24 dev agent
ip link set agent up
unshare --net sh -ec '
    until ip link set plant up 2>/dev/null; do sleep 0.05; done
    ip address add 10.77.0.2/24 dev plant
    exec "$@"' - "$simulator" tcp://10.77.0.1:5555 "$keys" &
plant=$!
trap 'kill $plant' EXIT
until [ "$(readlink /proc/$plant/ns/net)" != "$(readlink /proc/$$/ns/net)" ]; do sleep 0.05; done
ip link set plant netns $plant
"$@"
"""


@pytest.fixture
def python():
    return [sys.executable, EXAMPLES / "python/thermostat.py"]


@pytest.fixture(scope="module")
def cpp(tmp_path_factory):
    source, program = EXAMPLES / "cpp/cartpole.cpp", tmp_path_factory.mktemp("cpp") / "cartpole"
    compiler = ["g++", "-std=c++17", "-DMSGPACK_NO_BOOST"]
    require("g++, cppzmq and msgpack-cxx", *compiler, "-M", source)
    subprocess.run([*compiler, source, "-o", program, "-lzmq"], check=True)
    return [program]


@pytest.fixture
def node():
    require(
        "Node.js and npm's zeromq", "node", "--require", EXAMPLES / "node/node_modules/zeromq", "--eval", "0"
    )
    return ["node", EXAMPLES / "node/catch.mjs"]


@pytest.fixture
def octave():
    require("Octave and its zeromq package", "octave-cli", "--eval", "pkg load zeromq")
    return ["octave-cli", EXAMPLES / "octave/motor.m"]


@pytest.fixture
def spec(request):
    return "exec:" + shlex.join(map(str, request.getfixturevalue(request.param)))


def run_json(*command):
    result = subprocess.run([*map(str, command), "--json"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize("spec", ["python", "cpp", "node", "octave"], indirect=True)
def test_the_example_passes_check(spec):
    report = check(spec, steps=300, step_timeout=60)
    assert [verdict for verdict in report.checks if verdict.status in ("fail", "warn")] == []
    assert {"determinism", "step-after-end"} <= {each.name for each in report.checks if each.status == "pass"}


# Random play earns about -280, 22, 0.5 and -12; the best controllers we know, -35, 500, 25 and -1.7.
@pytest.mark.parametrize(
    ("spec", "good"), [("python", -50), ("cpp", 475), ("node", 25), ("octave", -3.5)], indirect=["spec"]
)
def test_the_example_is_learned(spec, good, tmp_path):
    options = [
        "--seed",
        0,
        "--steps",
        60_000,
        "--stop-at",
        good,
        "--eval-every",
        1500,
        "--out",
        tmp_path / "run",
    ]
    result = run_json(*STEPWIRE, "train", spec, *options)
    assert result["eval_return"] >= good
    assert result["restarts"] == 0


def test_the_cpp_example_trains_with_keys_from_another_host(cpp, tmp_path):
    isolated = ["unshare", "--map-root-user", "--net"]
    require("iproute2 and network namespaces", *isolated, "ip", "link", "add", "type", "veth")
    keys, run = tmp_path / "keys", tmp_path / "run"
    run_json(*STEPWIRE, "keygen", keys)
    train = [*STEPWIRE, "train", "listen:tcp://10.77.0.1:5555", "--keys", keys, "--connect-timeout", 60]
    options = ["--seed", 0, "--steps", 60_000, "--stop-at", 475, "--eval-env", f"exec:{cpp[0]}", "--out", run]
    result = run_json(*isolated, "sh", "-c", TWO_HOSTS, "-", *cpp, keys, *train, *options)
    assert result["eval_return"] >= 475
