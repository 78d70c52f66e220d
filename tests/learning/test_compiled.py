"""The compiled update, against eager autograd. Each new graph takes many seconds, so the tests share few."""

import itertools

import pytest
import torch
from pytorch_lightning import Callback
from torch.testing import assert_close

from lit_tennis.core.compiling import build, compiled
from lit_tennis.core.compiling.compiled import Compiled
from lit_tennis.core.compiling.trace import record
from lit_tennis.experience import Priorities
from lit_tennis.learning import TD3, Learner
from lit_tennis.learning.gradients import Traced
from lit_tennis.policy import FrameConvolution
from tests.helpers import COMPILED, assert_identical, checkpoint, train, training_state


@pytest.fixture
def compared(monkeypatch):
    """Holds each compiled gradient, and each change to a layer's statistics, to eager's on the same batch."""

    def both(self, batch, call=Traced.__call__):
        weights, state = self.eager.weights, self.compiled.state
        before = [tensor.clone() for tensor in state]
        expected = (*self.eager(batch), weights.gradient.clone(), *(tensor.clone() for tensor in state))
        for tensor, value in zip(state, before, strict=True):
            tensor.copy_(value)
        weights.gradient.fill_(torch.nan)
        values = call(self, batch)
        assert not self.compiled.has_failed
        errors.append(max(map(relative_error, (*values, weights.gradient, *state), expected)))
        return values

    errors = []
    monkeypatch.setattr(Traced, "__call__", both)
    return errors


def relative_error(ours, theirs):
    return float((ours.float() - theirs.float()).norm() / (theirs.float().norm() + 1e-9))


def test_the_default_preset_has_eagers_gradients(compared, cli):
    cli.fit(*COMPILED)
    assert len(compared) == 72
    assert max(compared) < 1e-3


class Cautious(Learner):
    def actor_loss(self, observation):
        action = self.policy.actor(observation).tanh()
        return (action * torch.tensor([0.1, 0.2])).square().mean() - self.critics(observation, action).amin(0).mean()


def test_so_do_other_critics_networks_and_losses_and_hooks_still_run(compared):
    class Counting(Callback):
        def on_after_backward(self, *_):
            calls.append(1)

    calls = []
    model = {"algorithm": TD3(critics=3), "network": FrameConvolution(2, (8,)), "max_grad_norm": 0.1, "compile": True}
    train(model, {"priorities": Priorities()}, learner=Cautious, callbacks=[Counting()])
    assert len(calls) == 2 * len(compared) == 96
    assert max(compared) < 1e-3


def test_and_centralised_critics(compared):
    model = {"algorithm": TD3(critics=1), "centralised": True, "scale_rewards": True, "compile": True}
    train(model, {"task": "tests.envs.crowds:Patrol"})
    assert len(compared) == 48
    assert max(compared) < 1e-3


def test_and_bf16(compared):
    train({"algorithm": TD3(critics=1), "compile": True}, precision="bf16-mixed")
    assert torch.tensor(compared).median() < 1e-3  # fp32 would differ from eager bf16 by ten times that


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
    assert b"products" in twin._library.read_bytes()  # Inductor still lets our header in


def test_a_trace_replays_with_its_backward_pass():
    weight, rows = torch.randn(3, requires_grad=True), torch.randn(4, 3)
    trace, read = record(lambda x: torch.autograd.grad((x * weight).sum().square(), weight), [torch.ones(4, 3)], [])
    expected = 2 * (rows * weight).sum() * rows.sum(0)
    assert_close(trace.replay(rows, *read)[0], expected)
    inputs = [rows, *(tensor.detach() for tensor in read)]
    assert_close(build.graph_of(trace, inputs)(*inputs)[0], expected)


def reads_a_value(self, observation):
    return Learner.actor_loss(self, observation) * (2 if observation.sum() > 0 else 1)


def goes_through_numpy(self, observation):
    return Learner.actor_loss(self, torch.tensor(observation.numpy()))


def logs(self, observation):
    self.log("own", 1.0)
    return Learner.actor_loss(self, observation)


@pytest.mark.parametrize(
    ("loss", "reason"),
    [(reads_a_value, "reads a tensor's values"), (goes_through_numpy, "through Python"), (logs, "self.log")],
)
def test_without_a_compiler_or_a_trace_training_goes_on_eagerly(loss, reason, monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", "absent")
    monkeypatch.setenv("LIT_TENNIS_CACHE", str(tmp_path))
    own = type("Own", (Learner,), {"actor_loss": loss})
    with pytest.warns(UserWarning) as caught:
        learner = train({"compile": True}, learner=own)
    lines = {str(each.message) for each in caught if "model.compile" in str(each.message)}
    assert sorted(reason in line for line in lines) == [False, True]
    assert any("no C++ compiler" in line for line in lines)
    assert_identical(learner.state_dict(), train(learner=own).state_dict())


def test_a_function_that_changes_as_it_goes_is_noticed(monkeypatch):
    monkeypatch.setattr(Compiled, "_start_builder", lambda self: None)
    monkeypatch.setattr(Compiled, "_load", lambda self: lambda inputs: self._trace.replay(*inputs))
    monkeypatch.setattr(compiled, "FIRST_CHECK", 2)
    factor, rows = [1.0], torch.ones(2)
    twin = Compiled(lambda x: [x * factor[0]], [rows], [], "it")
    assert all(twin(rows) for _ in range(3))
    factor[0] = 2.0
    with pytest.warns(UserWarning, match="changes as training goes on"):
        assert twin(rows) is None
