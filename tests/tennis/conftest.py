import json
import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def unity_data():
    """Other people's recordings and players, which this project may not redistribute."""
    folder = Path(os.environ.get("LIT_TENNIS_DATA", Path(__file__).parents[3] / "shared" / "tennis"))
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("set LIT_TENNIS_DATA to the folder of Unity recordings")
    return folder


@pytest.fixture
def recording(unity_data):
    return lambda name: json.loads((unity_data / "recordings" / f"{name}.json").read_text())
