"""Endpoints: which are well formed, which stay on this host, and which are free to bind."""

import ipaddress
import re
import socket
from pathlib import Path

import zmq

from stepwire_protocol.errors import LinkError, UsageError

TCP = re.compile(r"tcp://(?P<host>[\w.*-]+|\[[0-9a-fA-F:.]+\]):(?P<port>[0-9]{1,5}|\*)", re.ASCII)


def checked(endpoint: str, bind: bool, protected: bool) -> str:
    """The endpoint as ZeroMQ takes it. `protected` says that it has keys, or that the user waived them."""
    if endpoint.startswith("ipc://") and endpoint != "ipc://":
        if len(endpoint.removeprefix("ipc://").encode()) > zmq.IPC_PATH_MAX_LEN:
            raise UsageError(
                f"The path of {endpoint} is over {zmq.IPC_PATH_MAX_LEN} bytes. Use a shorter one."
            )
        if bind:
            _require_free(endpoint)
        return endpoint
    match = TCP.fullmatch(endpoint)
    if not match or (match["port"] != "*" and int(match["port"]) > 65535):
        raise UsageError(f"{endpoint!r} is not an endpoint. Write tcp://HOST:PORT or ipc://PATH.")
    host, port = match["host"], int(match["port"].replace("*", "0"))
    if not bind and (host == "*" or not port):
        raise UsageError(f"{endpoint} cannot be dialled. Name a host and a port, as in tcp://127.0.0.1:5555.")
    if not protected and not _is_loopback(host):
        raise UsageError(
            f"{endpoint} reaches beyond this host. Give both sides --keys DIR (see `stepwire keygen`), "
            "or pass --insecure on a network that you trust."
        )
    if bind and not host.startswith("["):
        host = _address(host)
    return f"tcp://{host}:{port}"


def ipc_path(endpoint: str) -> Path | None:
    """The file of an ipc endpoint. An abstract one, with @, has none."""
    on_disk = endpoint.startswith("ipc://") and not endpoint.startswith("ipc://@")
    return Path(endpoint.removeprefix("ipc://")) if on_disk else None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _address(host: str) -> str:
    """ZeroMQ binds to no host names."""
    try:
        return "0.0.0.0" if host == "*" else socket.gethostbyname(host)
    except (OSError, UnicodeError):
        raise UsageError(f"The host {host} is unknown. Bind to one of this machine's addresses.") from None


def _require_free(endpoint: str) -> None:
    """An ipc bind deletes whatever is at the path. Only a dead server's socket may go."""
    path = ipc_path(endpoint)
    if path is None or not (path.exists() or path.is_symlink()):
        return
    if not path.is_socket():
        raise UsageError(f"{path} exists and is not a socket; binding would delete it. Choose another path.")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(str(path))
        except ConnectionRefusedError:
            return
        except OSError:
            pass
    raise LinkError(f"{endpoint} is in use. Stop the process that has it, or choose another path.")
