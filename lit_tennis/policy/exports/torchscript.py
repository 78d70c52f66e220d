"""TorchScript, which loads with torch alone."""

import io

import torch

from lit_tennis.core.migrations import read_description, upgraded_weights
from lit_tennis.policy.exports.base import DESCRIPTION, Exporter, entrance_of
from lit_tennis.policy.remembering import Forgetful, Remembering
from lit_tennis.policy.saving import SavedPolicy, as_function


class TorchScript(Exporter):
    name, suffix = "torchscript", ".pt"

    def write(self, policy: SavedPolicy, description: str) -> bytes:
        script, entrance = policy.script, entrance_of(policy.description)
        if policy.history > 1:
            script = torch.jit.script(Remembering(entrance, script, policy.spaces.past_actions, policy.history))
        elif policy.spaces.has_pictures:
            script = torch.jit.script(Forgetful(entrance, script))
        torch.jit.save(script, buffer := io.BytesIO(), _extra_files={DESCRIPTION: description})
        return buffer.getvalue()


def read(content: bytes) -> SavedPolicy:
    extra = {DESCRIPTION: ""}
    script = torch.jit.load(io.BytesIO(content), map_location="cpu", _extra_files=extra)
    description = read_description(extra[DESCRIPTION])
    script = getattr(script, "policy", script)
    return SavedPolicy(as_function(script), description, upgraded_weights(script.state_dict()), script)
