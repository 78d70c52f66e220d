"""Our own compiler, against torch."""

import random
import shutil
from pathlib import Path

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from lit_tennis.core.compiling.compiled import Compiled

STEPS = [
    lambda x, y: x * y - 0.5,
    lambda x, y: 2 - x / (1 + y.square()),
    lambda x, y: functional.silu(x) + y.tanh() - functional.leaky_relu(y.sigmoid() - 0.5),
    lambda x, y: torch.where(x > y, x.relu(), y.clamp(-0.3, 0.4)),
    lambda x, y: x.softmax(0) + y.log_softmax(1),
    lambda x, y: x - y.mean(0) + y.amin(1, keepdim=True).detach() + y.sum() / y.numel(),
    lambda x, y: functional.layer_norm(x, x.shape[1:], y[0].detach(), y[-1].detach()),
    lambda x, y: functional.layer_norm(x.T, x.shape[:1]).softmax(1).view(x.shape) + y,
    lambda x, y: x @ (y.T @ x) / x.numel(),
    lambda x, y: torch.cat([x[:, 1:], y[:, :1]], 1),
    lambda x, y: torch.stack([x, y]).detach().min(0).values + x,
    lambda x, y: x.gather(1, (y.detach().square() * 7).long() % x.shape[1]),
    lambda x, y: (x * 1).T.contiguous().T.mul_(2).add_(y),
    lambda x, y: functional.pad(x[:, :-1], [0, 1]) * (y > 0).any(1, keepdim=True),
]


def native(function, *arguments, state=()):
    compiled = Compiled(function, arguments, state, "the test", only_native=True)
    assert compiled.is_ready() and compiled.native
    return compiled


@pytest.mark.parametrize(
    ("seed", "shape", "threads"), [(0, (37, 19), 1), (1, (5, 3), 1), (2, (70, 64), 2), (3, (1, 9), 1)]
)
def test_random_programs_and_their_gradients(seed, shape, threads, monkeypatch, tmp_path):
    def program(*inputs):
        rng, values = random.Random(seed), [each.requires_grad_() for each in (inputs[0] * 1, inputs[1] * 1)]
        for step in rng.sample(STEPS, len(STEPS)):
            values.append(step(values[-1], rng.choice(values[:-1])).clamp(-3, 3))
        slopes = torch.autograd.grad(values[-1].square().mean(), values[:2])
        return [values[-1].detach(), values[len(values) // 2].detach().T, *slopes]

    torch.set_num_threads(threads)
    monkeypatch.setattr("lit_tennis.core.compiling.native.source.LEAST_FOR_A_THREAD", 1000)
    compiled, inputs = native(program, *map(torch.randn, [shape] * 2)), [torch.randn(shape) for _ in range(2)]
    for ours, theirs in zip(compiled(*inputs), program(*inputs), strict=True):
        assert (ours - theirs).norm() <= 1e-4 * theirs.norm() + 1e-6


def test_a_change_in_place_is_seen_through_every_view_and_in_order():
    def program(x):
        before = first * x
        whole[3:].add_(whole[:-3].clone())
        first.mul_(2)
        return [before, whole[10:30] * x]

    whole, x = torch.randn(50), torch.randn(20)
    first, start = whole[5:25], whole.clone()
    ours, after = native(program, x, state=[whole])(x), whole.clone()
    whole.copy_(start)
    assert_close((ours, after), (program(x), whole))


def test_its_functions_are_right_over_their_whole_range():
    def program(x):
        return [x.clamp(-80, 80).exp(), x.tanh(), x.sigmoid(), x.relu()]

    x = torch.cat([sign * torch.logspace(-20, 20, 2001) for sign in (1, -1)] + [torch.tensor([0, torch.nan] * 9)])
    assert_close(list(native(program, x)(x)), program(x), rtol=3e-6, atol=1e-30, equal_nan=True)


@pytest.mark.parametrize("program", [lambda x: [x.cumsum(0)], lambda x: [(x.double() * 2).float()], lambda x: [x > 0]])
def test_anything_else_is_left_to_inductor(program):
    assert Compiled(program, [torch.ones(3)], [], "the test", only_native=True).has_failed


def test_trying_a_random_operation_leaves_the_generator_alone():
    before = torch.get_rng_state()
    assert Compiled(lambda x: [functional.dropout(x)], [torch.ones(9)], [], "the test", only_native=True).has_failed
    assert torch.get_rng_state().equal(before)


def test_a_nan_goes_through_every_extreme_as_in_torch():
    def program(x):
        least = x.min(0)
        return [x.amin(0), x.amin(1), x.amax(0), x.amax(1), least.values, least.indices.float(), x.clamp(x[0], x[1])]

    x = torch.randn(6, 37)
    x[0, 0] = x[2, 20] = x[5, 36] = torch.nan
    assert_close(list(native(program, x)(x)), program(x), equal_nan=True)


def test_a_library_that_was_cut_short_is_built_again(monkeypatch, tmp_path):
    monkeypatch.setenv("LIT_TENNIS_CACHE", str(tmp_path / "first"))
    native(lambda x: [x * 3], torch.ones(40))
    shutil.copytree("first", "second")  # this process has the first one mapped
    [library] = Path("second").rglob("*.so")
    library.write_bytes(library.read_bytes()[:5000])
    monkeypatch.setenv("LIT_TENNIS_CACHE", str(tmp_path / "second"))
    assert native(lambda x: [x * 3], torch.ones(40))(torch.ones(40))[0].sum() == 120
