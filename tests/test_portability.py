"""Other systems, as far as they can be imitated here."""

import signal
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from lit_tennis.core import processes
from tests.helpers import alive, wait_until


@pytest.fixture
def without_posix(monkeypatch):
    lightnings = "pytorch_lightning.trainer.connectors.signal_connector.signal"  # it asks which system this is
    monkeypatch.setattr(lightnings, SimpleNamespace(**vars(signal)))
    for name in ("signal.SIGHUP", "signal.SIGKILL", "os.killpg", "os.setsid", "os.getpgid"):
        monkeypatch.delattr(name)
    monkeypatch.setattr(psutil.Process, "kill", lambda process: process.send_signal(9))  # psutil has its own way there


def test_the_commands_need_no_name_that_windows_lacks(without_posix, cli):
    cli.fit()
    cli("evaluate", "latest", "--episodes=1")


def test_a_players_children_are_ended_without_process_groups(without_posix):
    program = "import subprocess; subprocess.run(['sleep', '600'])"
    parent = subprocess.Popen([sys.executable, "-c", program], **processes.own_group())
    parent.kill = psutil.Process(parent.pid).kill
    children = wait_until(psutil.Process(parent.pid).children)
    assert processes.group_is_alive(parent)
    processes.kill_group(parent)
    wait_until(lambda: not alive(children), 10)
    assert not processes.group_is_alive(parent)
