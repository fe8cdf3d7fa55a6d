import socket
import stat
import subprocess
import sys

import pytest
import zmq

from benchmarks.wire_faults import ANY_PORT
from stepwire.client import connect, start_envs
from stepwire_envserver import Server
from stepwire_protocol import endpoints, keys
from stepwire_protocol.errors import LinkError, UsageError
from tests.wire import GOOD, ROOT, Moody, serving


@pytest.fixture
def ours(tmp_path):
    keys.generate(tmp_path / "ours")
    return tmp_path / "ours"


@pytest.fixture
def theirs(tmp_path):
    keys.generate(tmp_path / "theirs")
    return tmp_path / "theirs"


@pytest.fixture
def ipc(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # A relative path is short enough wherever the tests run.
    return "ipc://socket"


@pytest.mark.parametrize("bind", [True, False])
@pytest.mark.parametrize("host", ["0.0.0.0", "192.0.2.1", "[::]", "127.0.0.1.example", "eth0"])
def test_an_address_beyond_this_host_needs_keys(host, bind):
    with pytest.raises(UsageError, match=r"--keys.*--insecure"):
        endpoints.checked(f"tcp://{host}:5555", bind, protected=False)


@pytest.mark.parametrize(
    "endpoint",
    [
        *(
            "127.0.0.1:5",
            "tcp://127.0.0.1",
            "tcp://127.0.0.1:70000",
            "tcp://127.0.0.1:0",
            "udp://127.0.0.1:5",
        ),
        *("ipc://", "ipc://" + "x" * 200, "tcp://127.0.0.1:5;192.0.2.1:5"),
    ],
)
def test_a_malformed_endpoint_is_refused(endpoint):
    with pytest.raises(UsageError):
        endpoints.checked(endpoint, bind=False, protected=True)


def test_a_host_name_can_be_bound_and_a_taken_port_cannot():
    with serving(bind="tcp://localhost:0") as endpoint:
        assert endpoint.startswith("tcp://127.0.0.1:")
        with pytest.raises(LinkError, match="in use"), serving(bind=endpoint):
            pass


def test_an_ipc_bind_spares_a_file(ipc, tmp_path):
    (tmp_path / "socket").write_text("thesis")
    with pytest.raises(UsageError, match="not a socket"), serving(bind=ipc):
        pass
    assert (tmp_path / "socket").read_text() == "thesis"


def test_an_ipc_bind_replaces_a_dead_socket_but_not_a_live_one(ipc, tmp_path):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind("socket")
    with serving(bind=ipc):
        with pytest.raises(LinkError, match="in use"), serving(bind=ipc):
            pass
        assert stat.S_IMODE((tmp_path / "socket").stat().st_mode) == 0o600
        with connect(ipc) as env:
            assert env.reset()[0] == 0


def test_keygen_keeps_secrets_private_and_never_replaces_them(tmp_path):
    command = [sys.executable, "-m", "stepwire", "keygen", tmp_path / "keys"]
    subprocess.run(command, check=True, capture_output=True)
    secret = tmp_path / "keys/server.secret"
    before = secret.read_bytes()
    assert stat.S_IMODE(secret.stat().st_mode) == 0o600
    again = subprocess.run(command, capture_output=True, text=True)
    assert (again.returncode, secret.read_bytes()) == (2, before)
    assert "never replaced" in again.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_of_keys_as_people_save_it(tmp_path, encoding):
    first, second = "#" + "a" * 39, "b" * 40
    (tmp_path / "list").write_bytes(f"# The lab\r\n\r\n {first}\r\n{second}\tlaptop".encode(encoding))
    assert keys.read(tmp_path / "list") == [first.encode(), second.encode()]


@pytest.mark.parametrize(("content", "reason"), [("", "no key"), ("abc", "Line 1"), ("#" * 40, "valid key")])
def test_a_broken_key_is_named(ours, content, reason):
    (ours / "server.secret").write_text(content)
    with pytest.raises(UsageError, match=reason), serving(keys=ours):
        pass


@pytest.mark.parametrize("lane", [True, False])
def test_the_right_keys_work(ours, lane):
    with serving(Moody(100_000), keys=ours) as endpoint, connect(endpoint, keys=ours, lane=lane) as env:
        env.reset()
        assert (env.step(GOOD)[0] == 1).all()


def test_knowing_the_servers_key_is_not_enough(ours, theirs, caplog):
    (theirs / "server.public").write_bytes((ours / "server.public").read_bytes())
    with serving(keys=ours) as endpoint, pytest.raises(LinkError, match="does not allow this key"):
        connect(endpoint, keys=theirs)
    assert (theirs / "client.public").read_text().strip() in caplog.text


def test_other_mismatches_of_keys_are_explained(ours, theirs):
    with serving(keys=ours) as endpoint:
        with pytest.raises(LinkError, match=r"server\.public is not its key"):
            connect(endpoint, keys=theirs)
        with pytest.raises(LinkError, match="wants keys"):
            connect(endpoint)
    with serving() as endpoint, pytest.raises(LinkError, match="without --keys"):
        connect(endpoint, keys=ours)


def test_a_simulator_that_dials_in_is_checked_too(ours, theirs):
    (theirs / "server.public").write_bytes((ours / "server.public").read_bytes())
    with start_envs([f"listen:{ANY_PORT}"], keys=ours)[0] as env:
        stranger = Server(Moody().observation_space, Moody.action_space, connect=env.endpoint, keys=theirs)
        with stranger, pytest.raises(LinkError, match="does not allow this key"):
            stranger.receive(30)
        with serving(connect=env.endpoint, keys=ours):
            assert env.reset()[0] == 0


def test_a_message_for_an_absent_peer_does_not_hang_the_exit():
    script = (
        "import zmq; from stepwire_protocol.link import Link\n"
        f"mute = Link(zmq.ROUTER, {ANY_PORT!r}, True, None, False); mute.close()\n"
        f"link = Link({int(zmq.DEALER)}, mute.endpoint, False, None, False)\n"
        "link.send([b''], b'step'); link.close()"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT, timeout=60).returncode == 0
