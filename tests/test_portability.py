"""Other systems, as far as they can be imitated here."""

import signal
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest
import torch
from pytorch_lightning.accelerators import CUDAAccelerator

from lit_tennis.cli.arguments import build_from
from lit_tennis.core import processes
from lit_tennis.runs import LoopbackDDP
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


def test_with_gpus_a_small_preset_stays_on_the_cpu_and_ddp_on_loopback(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(CUDAAccelerator, "is_available", staticmethod(lambda: True))
    for module in ("lightning_fabric.accelerators.cuda", "pytorch_lightning.accelerators.cuda"):
        monkeypatch.setattr(f"{module}.num_cuda_devices", lambda: 2)
    assert build_from(["--config=d4pg"]).trainer.strategy.root_device.type == "cpu"
    trainer = build_from(["--config=d4pg", "--trainer.accelerator=auto", "--trainer.devices=auto"]).trainer
    assert (type(trainer.strategy), trainer.num_devices) == (LoopbackDDP, 2)
