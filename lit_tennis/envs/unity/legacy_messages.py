"""The messages of ML-Agents 0.4 ("API-4"), as far as a trainer of vector observations needs them."""

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Each field is its number, type and name. A map travels as a list of entries, and an enum as an int32.
FIELDS = {
    "Envelope": ["1 Header header", "2 Output output", "3 Input input"],
    "Header": ["1 int32 status"],
    "Output": ["1 State state", "2 Greeting greeting"],
    "Input": ["1 Order order", "2 Welcome welcome"],
    "Greeting": ["2 string version", "5 Brain[] brains", "6 Parameters parameters"],
    "Welcome": ["1 int32 seed"],
    "Brain": [
        "1 int32 frame_size",
        "2 int32 frames",
        "3 int32 action_size",
        "4 bytes[] cameras",
        "6 int32 action_type",
        "8 string name",
        "9 int32 brain_type",
    ],
    "Parameters": ["1 Parameter[] entries"],
    "Parameter": ["1 string key", "2 float value"],
    "Order": ["1 BrainActions[] brains", "2 Parameters parameters", "3 bool is_training", "4 int32 command"],
    "BrainActions": ["1 string name", "2 Actions agents"],
    "Actions": ["1 Action[] each"],
    "Action": ["1 float[] values"],
    "State": ["1 bool global_done", "2 BrainInfos[] brains"],
    "BrainInfos": ["1 string name", "2 Infos agents"],
    "Infos": ["1 Info[] each"],
    "Info": ["1 float[] observation", "7 float reward", "8 bool done", "9 bool max_step_reached", "10 int32 id"],
}
STEP, RESET = 0, 1
CONTINUOUS = 1
EXTERNAL = 2


def _build_envelope() -> type:
    Field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="legacy.proto", syntax="proto3")
    for name, fields in FIELDS.items():
        message = file.message_type.add(name=name)
        for number, kind, field_name in map(str.split, fields):
            label = Field.LABEL_REPEATED if kind.endswith("[]") else Field.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=int(number), label=label)
            if (kind := kind.removesuffix("[]")) in FIELDS:
                field.type, field.type_name = Field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = Field.Type.Value(f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Envelope"))


Envelope = _build_envelope()
