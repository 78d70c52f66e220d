import pytest
import torch
from torch import nn
from torch.testing import assert_close

from lit_tennis.cli.arguments import build_from
from lit_tennis.core.errors import UserError
from lit_tennis.core.spaces import Spaces
from lit_tennis.core.yaml_files import read_settings
from lit_tennis.envs.tennis import SPACES
from lit_tennis.policy import MLP, FixedStatistics, FrameConvolution, RunningStatistics
from lit_tennis.policy.normaliser import Normaliser
from lit_tennis.runs.config.presets import find_config
from tests.helpers import train

REPORT = read_settings(find_config("d4pg_report"))["model"]


def layers_of(network, *inputs):
    """Each layer with weights, in order: its kind, and the shapes of one row's input and output."""
    seen = []
    for layer in network.modules():
        if list(layer.parameters(recurse=False)):

            def noting(x, layer=layer, forward=layer.forward):
                kind = next(cls for cls in type(layer).__mro__ if cls.__module__.startswith("torch"))
                seen.append((kind, tuple(x.shape[1:]), tuple((y := forward(x)).shape[1:])))
                return y

            layer.forward = noting
    network(*inputs)
    return seen


def test_the_tuned_report_changes_only_what_it_says():
    report, tuned = (build_from([f"--config={name}"]).config for name in ("d4pg_report", "d4pg_report_tuned"))
    report["model"] |= {"tau": 0.01, "compile": True}
    report["data"] |= {"n_step": 5}
    assert tuned == report


def test_the_reports_networks_layer_for_layer():
    network, observation = FrameConvolution(**REPORT["network"]["init_args"]), torch.randn(5, 24)
    first = [(nn.Conv1d, (3, 6), (8, 6)), (nn.BatchNorm1d, (8, 6), (8, 6))]
    middle = [(nn.BatchNorm1d, (400,), (400,)), (nn.Linear, (400,), (300,)), (nn.BatchNorm1d, (300,), (300,))]
    actor = [*first, (nn.Linear, (48,), (400,)), *middle, (nn.Linear, (300,), (2,))]
    critic = [*first, (nn.Linear, (50,), (400,)), *middle, (nn.Linear, (300,), (51,))]
    assert layers_of(network.actor(SPACES), observation) == actor
    assert layers_of(network.critic(SPACES, 51), observation, torch.randn(5, 2)) == critic


def test_the_reports_weights_start_orthogonal_with_a_small_last_layer():
    layers = FrameConvolution().actor(SPACES)[1]
    assert_close(layers.hidden[1].weight @ layers.hidden[1].weight.T, torch.eye(300))
    assert_close(1e6 * layers.output.weight @ layers.output.weight.T, torch.eye(2))


def test_the_convolution_equals_torchs():
    layer, frames = FrameConvolution().actor(SPACES)[0][1], torch.randn(5, 3, 6)
    assert_close(layer(frames), nn.Conv1d.forward(layer, frames))


def test_the_reports_preprocessing():
    normaliser, frames = Normaliser(24), torch.randn(3, 8)
    FixedStatistics(**REPORT["normalise"]["init_args"]).initialise(normaliser)
    expected = (frames[:, :6] + torch.tensor([6, 0, 0, 2, 0, -1.5])) / torch.tensor([6, 2, 30, 9, 12, 5])
    assert_close(FrameConvolution().actor(SPACES)[0][0](normaliser(frames.view(1, 24)))[0], expected)


def test_frame_changes_replace_the_older_frames():
    network, three_frames_of_two = MLP(change_gains=(10, 0.5)), Spaces(6, (-1.0,), (1.0,), frame_size=2)
    seen = network.features(three_frames_of_two)(torch.tensor([[1.0, 2, 4, 8, 3, 16]]))
    assert seen.tolist() == [[3, 16, 30, 3, -10, 4]]
    with pytest.raises(UserError, match="change_gains"):
        network.actor(SPACES)


def test_batch_norm_learns_from_updates_and_never_from_acting():
    learner = train({"network": FrameConvolution(4, (8,)), "policy_delay": 1})
    assert learner.policy.actor[0][2].num_batches_tracked == learner.updates
    assert (
        learner.networks.target_actor[0][2].num_batches_tracked == learner.updates
    )  # so it used the batch's statistics
    acting = learner.trainer.datamodule.collecting.explorer.policy.actor[0][2]
    assert not acting.training
    assert acting.num_batches_tracked == learner.updates - 2  # its copy is from before the last round


def test_running_statistics_are_those_of_all_rows_so_far():
    rows, normaliser, statistics = (
        torch.randn(1000, 3) * torch.tensor([5, 0.1, 0]) + 30,
        Normaliser(3),
        RunningStatistics(4),
    )
    statistics.initialise(normaliser)
    statistics.begin(normaliser, rows[:1], lambda sums: sums)
    for chunk in rows.split([1, 99, 600, 300]):
        statistics.update(normaliser, chunk, lambda sums: sums)
    assert_close(normaliser.mean, rows.mean(0))
    assert_close(normaliser.scale, torch.tensor([*rows.std(0, correction=0)[:2], 1]), rtol=1e-3, atol=0)
    assert normaliser(torch.full((3,), 1e6)).tolist() == [4, 4, 4]
