"""Flattening from a saved layout, against Gymnasium's own."""

import json

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple, flatten
from gymnasium.vector.utils import batch_space, iterate

from lit_tennis.core.errors import UserError
from lit_tennis.policy.layouts import flattened, layout_of


def any_space(rng, depth=2):
    shape = tuple(rng.integers(1, 4, rng.integers(1, 3)).tolist())
    parts = [any_space(rng, depth - 1) for _ in range(rng.integers(1, 4) * bool(depth))]
    leaves = [
        Box(-5, 5, shape),
        Box(-5, 5, ()),
        Box(0, 9, shape, np.int64),
        Discrete(int(rng.integers(1, 5)), start=int(rng.integers(-2, 3))),
        MultiDiscrete(rng.integers(1, 5, shape), start=rng.integers(-2, 3, shape)),
        MultiBinary(shape),
    ]
    kinds = leaves + 3 * ([Tuple(parts), Dict(list(zip("zam", parts, strict=False)))] if parts else [])
    return kinds[rng.integers(len(kinds))]


@pytest.mark.parametrize("seed", range(60))
def test_any_space_flattens_as_in_gymnasium(seed):
    space = any_space(np.random.default_rng(seed))
    layout, batched = json.loads(json.dumps(layout_of(space))), batch_space(space, 3)
    batched.seed(seed)
    batch = batched.sample()
    singles = list(iterate(batched, batch))
    expected = np.stack([flatten(space, each) for each in singles]).astype(np.float32)
    np.testing.assert_array_equal(flattened(layout, singles[0]), expected[0], strict=True)
    np.testing.assert_array_equal(flattened(layout, batch), expected, strict=True)
    np.testing.assert_array_equal(flattened(layout, singles), expected, strict=True)


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (Box(0, 1, (2, 3)), np.zeros((3, 2)), r"shape \(3, 2\), where its space has \(2, 3\)"),
        (Discrete(3), -1, "outside its Discrete space"),
        (Dict(a=Box(0, 1, (2,))), {"b": [0, 0]}, "keys a"),
        (Dict(a=Box(0, 1, (2,))), {"a": "text"}, r"observation\['a'\] must be numbers"),
        (Box(0, 1, (2,)), ([0, 0], {}), "must be numbers"),
    ],
)
def test_a_wrong_observation_is_named(space, observation, message):
    with pytest.raises(UserError, match=message):
        flattened(layout_of(space), observation)
