"""What each part does to the episodes and frames that a quick preset takes to solve."""

import sys

from benchmarks.common import SEEDS, UntilSolved, costs, train_untracked

GUIDE = '{"class_path": "ScriptedGuidance", "init_args": {"until_episode": 32, "noise": 1}}'
REWARD_SCALES = {"d4pg": 1, "td3": 10}

if __name__ == "__main__":
    for preset in sys.argv[1:] or REWARD_SCALES:
        changes = {
            "unchanged": [],
            "with guidance": [f"--data.guidance={GUIDE}"],
            "with shaping": ["--data.shaping=BallTracking", f"--data.shaping.weight={0.03 * REWARD_SCALES[preset]}"],
            "without normalisation": ["--model.normalise=null"],
            "with 1-step returns": ["--data.n_step=1"],
            "with priorities": ["--data.priorities=Priorities"],
        }
        for name, options in changes.items():
            boards = [
                train_untracked(UntilSolved(), f"--config={preset}", f"--seed_everything={s}", *options) for s in SEEDS
            ]
            print(f"{preset} {name}: {costs(boards)}", flush=True)
