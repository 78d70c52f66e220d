"""Protocol buffers by hand, so that the stand-in players share no code with the trainer that they test."""

import struct
from collections import defaultdict


def encode(fields):
    """From {number: value}. A list repeats the field, and a dict is a nested message."""
    encoded = bytearray()
    for number, values in fields.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, int):
                encoded += _varint(number << 3) + _varint(value)
            elif isinstance(value, float):
                encoded += _varint(number << 3 | 5) + struct.pack("<f", value)
            else:
                content = encode(value) if isinstance(value, dict) else value
                content = content.encode() if isinstance(content, str) else content
                encoded += _varint(number << 3 | 2) + _varint(len(content)) + content
    return bytes(encoded)


def decode(data):
    """To {number: [values]}, one level deep."""
    fields, position = defaultdict(list), 0
    while position < len(data):
        key, position = _read_varint(data, position)
        if key & 7 == 5:
            value, position = struct.unpack_from("<f", data, position)[0], position + 4
        else:
            value, position = _read_varint(data, position)
            if key & 7 == 2:
                value, position = data[position : position + value], position + value
        fields[key >> 3].append(value)
    return fields


def first(fields, number, default=0):
    return fields[number][0] if fields[number] else default


def _varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _read_varint(data, position):
    value = shift = 0
    while True:
        byte = data[position]
        value, shift, position = value | (byte & 127) << shift, shift + 7, position + 1
        if byte < 128:
            return value, position
