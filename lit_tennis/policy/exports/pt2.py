"""The archive of `torch.export`."""

import io

import numpy as np
import torch

from lit_tennis.core.migrations import read_description, upgraded_weights
from lit_tennis.policy.exports.base import DESCRIPTION, Exporter, as_act, traced
from lit_tennis.policy.saving import SavedPolicy


class Pt2(Exporter):
    name, suffix = "pt2", ".pt2"

    def write(self, policy: SavedPolicy, description: str) -> bytes:
        torch.export.save(traced(policy)[0], buffer := io.BytesIO(), extra_files={DESCRIPTION: description})
        return buffer.getvalue()


def read(content: bytes) -> SavedPolicy:
    extra = {DESCRIPTION: ""}
    program = torch.export.load(io.BytesIO(content), extra_files=extra)
    module, description = program.module(), read_description(extra[DESCRIPTION])

    @torch.inference_mode()
    def run(*inputs: np.ndarray) -> np.ndarray:
        outputs = module(*map(torch.from_numpy, inputs))
        return (outputs[0] if len(inputs) > 1 else outputs).numpy()

    weights = {key.removeprefix("policy."): value for key, value in program.state_dict.items()}
    return SavedPolicy(as_act(run, description), description, upgraded_weights(weights), shrinks_itself=True)
