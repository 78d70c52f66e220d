"""Lets mlagents-envs 0.28 import. Import this first.

It is the last release whose pins allow today's numpy and protobuf, but its `*_pb2` modules were generated for a
protobuf long gone, and raise a TypeError. Each holds its whole definition as bytes, so we take those from its source
and build the classes as a newly generated module would.
"""

import ast
import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType

from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.internal import builder

PACKAGE = "mlagents_envs.communicator_objects."


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        nodes = ast.walk(ast.parse(Path(self.path).read_bytes()))
        call = next(node.value for node in nodes if isinstance(node, ast.keyword) and node.arg == "serialized_pb")
        definition = next(node.value for node in ast.walk(call) if isinstance(node, ast.Constant))
        serialised = str(definition).encode("latin1")
        for dependency in descriptor_pb2.FileDescriptorProto.FromString(serialised).dependency:
            importlib.import_module(dependency.removesuffix(".proto").replace("/", ".") + "_pb2")

        descriptor = vars(module)["DESCRIPTOR"] = descriptor_pool.Default().AddSerializedFile(serialised)
        builder.BuildMessageAndEnumDescriptors(descriptor, vars(module))
        builder.BuildTopDescriptorsAndMessages(descriptor, self.name, vars(module))


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not (name.startswith(PACKAGE) and name.endswith("_pb2")):
            return None
        if (spec := PathFinder.find_spec(name, path)) and spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec


sys.meta_path.insert(0, _Finder)
