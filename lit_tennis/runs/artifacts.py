"""What a finished run leaves beside its policy: a learning curve, a recording, and an MLflow model."""

import io
import shutil
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lit_tennis.envs import Duel, Tennis
from lit_tennis.envs.tennis import GAME
from lit_tennis.experience import Experience
from lit_tennis.policy.exporting import export, load_exported, member_files
from lit_tennis.policy.exports.base import example_input
from lit_tennis.policy.frame_stack import state_size
from lit_tennis.policy.heads import task_action
from lit_tennis.policy.saving import SavedPolicy, input_shape
from lit_tennis.runs import plots
from lit_tennis.runs.files import POLICY
from lit_tennis.runs.recording import episode_gif, rally_gif
from lit_tennis.runs.tracker import Tracker

LOADER = Path(__file__).with_name("lit_tennis_model.py")
RECORDING_SECONDS = 5  # without a GPU, MuJoCo draws only a few pictures a second


def log_all(tracker: Tracker, policy: SavedPolicy, experience: Experience) -> None:
    log_learning_curve(tracker, experience.solved_score)
    log_model(tracker, policy)
    if policy.is_multi_agent:
        for path, member in member_files(load_exported(tracker.folder / POLICY), Path(POLICY)).items():
            tracker.write(path.name, export(member, "torchscript"))
    if policy.spaces.game == GAME and (policy.spaces.rows == 2 or not policy.is_multi_agent):
        game = experience.task if isinstance(experience.task, Duel) else Tennis()
        tracker.write("rally.gif", rally_gif(game, policy, seed=0, steps=80))
        return
    experience.close_training_env()
    try:
        recording = episode_gif(experience.evaluated_task, policy, seed=0, steps=None, patience=RECORDING_SECONDS)
    except Exception:  # many tasks cannot be drawn, or not on this machine. `watch` says why.
        return
    tracker.write("episode.gif", recording)


def log_learning_curve(tracker: Tracker, solved_score: float | None) -> None:
    keys = (
        "train/score",
        "train/score_100",
        "eval/score",
        "eval/random_score",
        "train/episode_length",
        "eval/episode_length",
    )
    curves = {key: plots.as_curve(tracker.history(key)) for key in keys}
    tracker.write("learning_curve.png", plots.learning_curve(curves, solved_score, title=tracker.run.info.run_name))


def log_model(tracker: Tracker, policy: SavedPolicy) -> None:
    import mlflow.pytorch
    from mlflow.models import Model, infer_signature

    (*rows, size), folder, has_state = input_shape(policy.description), tracker.folder / "model", policy.history > 1
    inputs: Any = example_input(policy.description, rows=1)
    outputs: Any = task_action(policy.spaces)(torch.zeros(1, *rows, policy.spaces.action_size)).numpy()
    if has_state:
        state = np.zeros((1, *rows, state_size(size, policy.history)), np.float32)
        inputs, outputs = {"observation": inputs, "state": state}, {"action": outputs, "next_state": state}
    shutil.rmtree(folder, ignore_errors=True)
    with warnings.catch_warnings(action="ignore"), tracker.store.reporting_errors():
        mlflow.pytorch.save_model(
            torch.jit.load(io.BytesIO((tracker.folder / POLICY).read_bytes())),
            str(folder),
            mlflow_model=(model := Model()),
            code_paths=[str(LOADER)] * has_state or None,
            signature=infer_signature(inputs, outputs),
            pip_requirements=[f"torch=={torch.__version__.partition('+')[0]}"],  # inferring them takes many seconds
            serialization_format="pickle",  # for a scripted module, MLflow then writes TorchScript
        )
        if has_state:
            model.flavors["python_function"] |= {"loader_module": LOADER.stem, "config": None}
            model.save(str(folder / "MLmodel"))
    tracker.publish("model")
