"""The compiled update, against eager autograd. Each new graph takes many seconds, so the tests share few."""

import itertools
from unittest.mock import Mock

import pytest
import torch
from pytorch_lightning import Callback
from torch import nn
from torch.testing import assert_close

from lit_tennis.core.compiling import compiled, inductor
from lit_tennis.core.compiling.compiled import Compiled, cache_folder
from lit_tennis.core.compiling.trace import record
from lit_tennis.core.process_state import replaced
from lit_tennis.experience import Priorities
from lit_tennis.learning import TD3
from lit_tennis.learning.compiled import CompiledUpdate
from lit_tennis.policy import MLP, FrameConvolution
from lit_tennis.policy.networks import Dense
from tests.helpers import COMPILED, assert_identical, checkpoint, train, training_state


@pytest.fixture
def compared(monkeypatch):
    """Holds each compiled gradient, and each change to a layer's statistics, to eager's on the same batch."""

    def both(self, step, batch, call=CompiledUpdate._run_gradient):
        if step.__name__ not in self.trained:
            return step(batch)
        weights, state = self.trained[step.__name__], self.learner.networks.layer_state
        before = [tensor.clone() for tensor in state]
        with replaced(self.learner, step_optimiser=type(weights).gather_gradients):
            expected = (*step(batch), weights.gradient.clone(), *(tensor.clone() for tensor in state))
            for tensor, value in zip(state, before, strict=True):
                tensor.copy_(value)
            weights.gradient.fill_(torch.nan)
            values = call(self, step, batch)
        assert not self.gradients[step.__name__].has_failed
        errors.append(max(map(relative_error, (*values, weights.gradient, *state), expected)))
        self.learner.step_optimiser(weights)
        return values

    errors = []
    monkeypatch.setattr("lit_tennis.learning.compiled.SingleDeviceStrategy", None)  # so each gradient is compiled alone
    monkeypatch.setattr(CompiledUpdate, "_run_gradient", both)
    return errors


def relative_error(ours, theirs):
    return float((ours.float() - theirs.float()).norm() / (theirs.float().norm() + 1e-9))


def test_the_default_preset_has_eagers_gradients(compared, cli):
    cli.fit(*COMPILED)
    assert len(compared) == 72
    assert max(compared) < 1e-3


class Reweighted(MLP):
    def critic(self, spaces, outputs):
        critic = super().critic(spaces, outputs)
        critic.layers = Dense([critic.layers.hidden[0].in_features, 8, outputs], nn.BatchNorm1d)
        nn.utils.parametrizations.weight_norm(critic.layers.output)
        return critic


def test_so_do_other_networks_and_centralised_critics_whatever_a_callback_does_to_the_numbers(compared, replays):
    class Annealing(Callback):
        def on_train_batch_end(self, trainer, learner, *_):
            learner.action_penalty *= 3
            learner.algorithm.target_noise = 0.5 * (learner.updates % 4 == 0)

    model = {"algorithm": TD3(critics=2), "network": Reweighted((8,)), "max_grad_norm": 0.1, "compile": True}
    data = {"task": "tests.envs.crowds:Patrol", "priorities": Priorities()}
    train(model | {"centralised": True, "scale_rewards": True}, data, callbacks=[Annealing()])
    assert len(compared) == 48
    assert max(compared) < 1e-3


@pytest.mark.filterwarnings("ignore:Compiling for these networks")
def test_inductor_takes_a_gradient_that_our_compiler_cannot(monkeypatch, tmp_path):
    """It changes a layer's statistics, and has an operation for which Inductor has no C shim."""

    def gradient(rows):
        return torch.autograd.grad(network(rows).square().mean(), list(network.parameters()))

    cache_folder().mkdir(exist_ok=True)
    (tmp_path / "my cache").symlink_to(cache_folder(), target_is_directory=True)
    monkeypatch.setenv("LIT_TENNIS_CACHE", str(tmp_path / "my cache"))
    network, rows = Dense([5, 8, 2], nn.BatchNorm1d), torch.randn(32, 5)
    nn.utils.parametrizations.weight_norm(network.output)
    twin, running = Compiled(gradient, [rows], list(network.buffers()), "the test"), network.norms[0].running_mean
    ours, moved = twin(rows), running.clone()
    running.zero_()
    assert_close((list(ours), moved), (list(gradient(rows)), running))
    assert b"products" in (twin._folder / compiled.INDUCTORS).read_bytes()  # it still lets our header in


def test_the_reports_network_traces_truly(compared, replays):
    train({"network": FrameConvolution(2, (8,)), "compile": True})
    assert len(compared) == 48
    assert max(compared) < 1e-3


def test_and_bf16(compared, replays):
    train({"algorithm": TD3(critics=1), "compile": True}, precision="bf16-mixed")
    assert len(compared) == 48
    assert torch.tensor(compared).median() < 1e-3  # fp32 would differ from eager bf16 by ten times that
    assert max(compared) < 2e-2  # a rounding may fall the other way


def test_a_compiled_run_repeats_and_resumes_exactly_and_new_rates_compile_nothing(cli):
    cli.fit(*COMPILED, "--run.name=unbroken", "--run.max_frames=1536")
    cli.fit(*COMPILED)
    cli("fit", "--resume=latest", "--run.max_frames=1536")
    assert_identical(training_state(checkpoint()), training_state(checkpoint("unbroken")))
    printed = cli.fit(
        *COMPILED, "--seed_everything=3", "--model.actor_lr=1e-4", "--model.tau=0.1", "--run.max_frames=640"
    )
    assert "ompil" not in printed.err


def test_the_tiled_product_equals_torchs_for_every_layout():
    def products(*matrices):
        pairs = zip(matrices[::2], matrices[1::2], strict=True)
        return [
            result
            for left, right in pairs
            for result in (left @ right, torch.addmm(right[0].contiguous(), left, right))
        ]

    def matrix(rows, columns, transposed):
        return torch.randn(columns, rows).T if transposed else torch.randn(rows, columns)

    sizes, matrices = [(37, 70, 50), (64, 33, 2), (3, 35, 21), (13, 5, 64)], []
    for (rows, inner, columns), first, second in itertools.product(sizes, (False, True), (False, True)):
        matrices += [matrix(rows, inner, first), matrix(inner, columns, second)]
    twin = Compiled(products, matrices, [], "the test")
    assert_close(list(twin(*matrices)), products(*matrices), atol=1e-4, rtol=0)


def test_a_trace_replays_with_its_backward_pass():
    weight, rows = torch.randn(3, requires_grad=True), torch.randn(4, 3)
    trace, read = record(lambda x: torch.autograd.grad((x * weight).sum().square(), weight), [torch.ones(4, 3)], [])
    expected = 2 * (rows * weight).sum() * rows.sum(0)
    assert_close(trace.replay(rows, *read)[0], expected)
    inputs = [rows, *(tensor.detach() for tensor in read)]
    assert_close(inductor.graph_of(trace, inputs)(*inputs)[0], expected)


def test_building_within_a_training_step_keeps_the_precision_of_the_trace(monkeypatch):
    """As on a GPU, where autocast is on around the build."""
    monkeypatch.setattr(torch._inductor, "compile", lambda graph, inputs: graph)
    rows = torch.randn(4, 4)
    trace, _ = record(lambda x: [x @ x], [rows], [])
    with torch.autocast("cpu"):
        [product] = inductor.build_here(trace, [rows])([rows])
    assert product.equal(rows @ rows)


def test_without_a_compiler_training_goes_on_eagerly_and_says_so(monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", "absent")
    monkeypatch.setenv("LIT_TENNIS_CACHE", str(tmp_path))
    with pytest.warns(UserWarning) as caught:
        learner = train({"compile": True})
    [line] = {str(each.message) for each in caught if "model.compile" in str(each.message)}
    assert "no C++ compiler" in line
    assert_identical(learner.state_dict(), train().state_dict())


def test_a_builder_that_has_ended_is_sent_no_signal(monkeypatch):
    sent = []
    monkeypatch.setattr(compiled, "kill_group", sent.append)
    running, ended = Mock(poll=lambda: None), Mock(poll=lambda: 0)
    compiled._end(ended)
    compiled._end(running)
    assert sent == [running]
