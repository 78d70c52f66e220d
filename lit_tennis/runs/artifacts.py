"""What a finished run leaves beside its policy: a learning curve, a recording, and an MLflow model."""

import io
import shutil
import warnings
from pathlib import Path

import numpy as np
import torch

from lit_tennis.envs import Duel, Tennis
from lit_tennis.envs.tennis import GAME
from lit_tennis.experience import Experience
from lit_tennis.policy.exporting import export, load_exported, member_files
from lit_tennis.policy.exports.base import example_input
from lit_tennis.policy.saving import SavedPolicy
from lit_tennis.runs import plots
from lit_tennis.runs.files import POLICY
from lit_tennis.runs.recording import episode_gif, rally_gif
from lit_tennis.runs.tracker import Tracker

RECORDING_SECONDS = 5  # without a GPU, MuJoCo draws only a few pictures a second


def log_all(tracker: Tracker, policy: SavedPolicy, experience: Experience) -> None:
    log_learning_curve(tracker, experience.solved_score)
    log_model(tracker, policy)
    if policy.is_ensemble:
        for path, member in member_files(load_exported(tracker.folder / POLICY), Path(POLICY)).items():
            tracker.write(path.name, export(member, "torchscript"))
    if policy.spaces.game == GAME and (policy.spaces.rows == 2 or not policy.is_ensemble):
        game = experience.task if isinstance(experience.task, Duel) else Tennis()
        tracker.write("rally.gif", rally_gif(game, policy, seed=0, steps=80))
        return
    experience.make_room()
    try:
        recording = episode_gif(experience.task, policy, seed=0, steps=None, patience=RECORDING_SECONDS)
    except Exception:  # many tasks cannot be drawn, or not on this machine. `watch` says why.
        return
    tracker.write("episode.gif", recording)


def log_learning_curve(tracker: Tracker, solved_score: float | None) -> None:
    curves = {key: plots.as_curve(tracker.history(key)) for key in ("train/score", "train/score_100", "eval/score")}
    tracker.write("learning_curve.png", plots.learning_curve(curves, solved_score, title=tracker.run.info.run_name))


def log_model(tracker: Tracker, policy: SavedPolicy) -> None:
    import mlflow.pytorch
    from mlflow.models import infer_signature

    example = example_input(policy.description, rows=1)
    action = np.zeros((1, *[policy.spaces.rows] * policy.is_ensemble, policy.spaces.action_size), np.float32)
    shutil.rmtree(tracker.folder / "model", ignore_errors=True)
    with warnings.catch_warnings(action="ignore"), tracker.store.reporting_errors():
        mlflow.pytorch.save_model(
            torch.jit.load(io.BytesIO((tracker.folder / POLICY).read_bytes())),
            str(tracker.folder / "model"),
            signature=infer_signature(example, action),
            pip_requirements=[f"torch=={torch.__version__.partition('+')[0]}"],  # inferring them takes many seconds
            serialization_format="pickle",  # for a scripted module, MLflow then writes TorchScript
        )
    tracker.publish("model")
