"""What macOS and Windows lack, taken away on Linux. benchmarks/wine.py runs Windows' own Python."""

import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from stepwire.client import posix_family
from stepwire.run import control_socket
from stepwire.run.control_socket import ControlSocket, ask
from stepwire_envserver import system
from stepwire_envserver.spec import EnvSpec
from stepwire_protocol.errors import StepwireError
from tests.wire import ROOT, eventually


def test_the_wire_works_without_poll_and_without_the_lane():
    script = """
import select, subprocess, sys
del select.poll
import stepwire_protocol.system
stepwire_protocol.system.libc = None
from stepwire.client import connect, wait_any
from tests.wire import serving
assert wait_any([], 0.01) == []
with serving() as endpoint, connect(endpoint) as env:
    env.reset()
    env.send_step(0)
    assert wait_any([env], 30) == [env] and env.receive()[0] == 1 and not env.lane
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


@pytest.mark.skipif(not shutil.which("ps"), reason="There is no ps.")
def test_processes_are_found_without_proc(monkeypatch):
    monkeypatch.setattr(posix_family.Path, "glob", lambda *_: [])
    assert os.getpid() in posix_family._processes()


def test_a_windows_path_keeps_its_backslashes(monkeypatch):
    monkeypatch.setattr(system, "ESCAPE", "")
    spec = EnvSpec.parse(r'exec:"C:\Program Files\sim.exe" \\host\models\a#1')
    assert spec.command == [r"C:\Program Files\sim.exe", r"\\host\models\a#1"]


def test_a_control_reply_may_be_long_and_waits_for_no_silent_caller(tmp_path):
    with closing(ControlSocket(tmp_path, "train")) as control, ThreadPoolExecutor() as pool:
        with pytest.raises(FileExistsError):
            ControlSocket(tmp_path, "train")
        with socket.socket(socket.AF_UNIX) as silent:
            silent.connect(str(control_socket._address(tmp_path, "train")))
            answer = pool.submit(ask, tmp_path, {"command": "status"})
            request, reply = eventually(control.receive)
        reply({"message": "x" * 10**6})
        assert (request, len(answer.result()["message"])) == ({"command": "status"}, 10**6)


def test_a_control_request_without_the_password_is_not_obeyed(tmp_path):
    with closing(ControlSocket(tmp_path, "train")) as control, ThreadPoolExecutor() as pool:
        control._password = "as on Windows"
        answer = pool.submit(ask, tmp_path, {"command": "stop"})
        assert eventually(lambda: control.receive() or answer.done()) is True
        assert isinstance(answer.exception(), StepwireError)
