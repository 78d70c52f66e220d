"""Prints the inputs and outputs of files that ML-Agents' own exporter writes, which the tests hold ours to.

Run it outside the tests, under Python 3.10 with mlagents 1.1.0 and torch 2.1.
"""

import tempfile
from types import SimpleNamespace

import onnx
from mlagents.trainers.settings import NetworkSettings
from mlagents.trainers.torch_entities.model_serialization import ModelSerializer
from mlagents.trainers.torch_entities.networks import SimpleActor
from mlagents_envs.base_env import ActionSpec, BehaviorSpec, DimensionProperty, ObservationSpec, ObservationType

NONE, SHIFTS = DimensionProperty.NONE, DimensionProperty.TRANSLATIONAL_EQUIVARIANCE


def exported(shapes, memory, continuous=2, branches=()):
    sensors = [
        ObservationSpec(shape, (NONE, SHIFTS, SHIFTS)[: len(shape)], ObservationType.DEFAULT, "") for shape in shapes
    ]
    settings = NetworkSettings(memory=NetworkSettings.MemorySettings(memory_size=memory) if memory else None)
    actor = SimpleActor(sensors, settings, actions := ActionSpec(continuous, branches))
    policy = SimpleNamespace(actor=actor, behavior_spec=BehaviorSpec(sensors, actions), export_memory_size=memory)
    with tempfile.TemporaryDirectory() as folder:
        ModelSerializer(policy).export_policy_model(f"{folder}/model")
        return onnx.load(f"{folder}/model.onnx")


if __name__ == "__main__":
    for model in (
        exported([(24,)], 0),
        exported([(3, 24, 40), (1,)], 16),
        exported([(1,)], 0, 0, (4,)),
        exported([(2,)], 0, 3, (2, 3)),
    ):
        print("opset", model.opset_import[0].version)
        for each in (*model.graph.input, *model.graph.output):
            kind = each.type.tensor_type
            print(each.name, kind.elem_type, [size.dim_value or size.dim_param for size in kind.shape.dim])
        print(
            {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer if list(each.dims) == [1]}
        )
