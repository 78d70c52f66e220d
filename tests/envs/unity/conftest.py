import psutil
import pytest

from tests.envs.unity import stand_in
from tests.helpers import alive, wait_until


@pytest.fixture
def build(tmp_path):
    """Makes stand-in builds, and checks afterwards that none of their players is left."""

    def players():
        everyone = psutil.process_iter(["cmdline"])
        return alive([process for process in everyone if f"{tmp_path}/heard.json" in (process.info["cmdline"] or ())])

    def make(protocol, *options, name="Tennis.x86_64"):
        return stand_in.build(tmp_path / name, protocol, "--report", tmp_path / "heard.json", *options)

    make.players = players
    yield make
    wait_until(lambda: not players(), 10)


@pytest.fixture(params=["legacy", "modern"])
def protocol(request):
    return request.param
