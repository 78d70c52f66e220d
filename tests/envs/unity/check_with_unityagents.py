"""Replays the real build's recorded rallies through the API-4 stand-in, with the real unityagents 0.4.0 client.

It runs under Python 3.6. That client listens on every interface, so run it in a network namespace, which needs root:

    micromamba create -y -p ./py36 -c conda-forge python=3.6 pip
    py36/bin/pip install --no-deps unityagents==0.4.0
    py36/bin/pip install grpcio==1.11.0 protobuf==3.5.2 numpy Pillow PyYAML
    python -c "import pathlib, tests.envs.unity.stand_in as s; s.build(pathlib.Path('Tennis.x86_64'), 'legacy')"
    unshare --net sh -c 'ip link set lo up &&
      py36/bin/python tests/envs/unity/check_with_unityagents.py Tennis.x86_64 "$LIT_TENNIS_DATA"'
"""

import json
import sys
from pathlib import Path

import numpy as np
from unityagents import UnityEnvironment

player, data = sys.argv[1], json.loads(Path(sys.argv[2], "recordings", "scripted_rallies.json").read_text())
env = UnityEnvironment(file_name=player, seed=data["seed"], no_graphics=True)
try:
    for _ in range(data["resets_before_first_episode"]):
        env.reset()
    errors = []
    for episode in data["episodes"]:
        infos = [env.reset()["TennisBrain"]] + [env.step(np.array(a))["TennisBrain"] for a in episode["actions"]]
        errors.extend(np.abs(np.array([i.vector_observations[:, 16:] for i in infos]) - episode["frames"]).max((1, 2)))
    infos = [env.reset()["TennisBrain"]]
    while min(infos[-1].rewards) >= 0:
        infos.append(env.step()["TennisBrain"])
finally:
    env.close()
print(f"{len(errors)} frames, worst error {max(errors):.1e}; last rewards {infos[-1].rewards}")
assert max(errors) < 2e-4
assert infos[-1].local_done == [True, True]
