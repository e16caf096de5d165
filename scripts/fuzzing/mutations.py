"""One random change to bytes, to text or to a row of numbers."""

import json
import re
from random import Random
from typing import Any

from tensorzip.common import wire

Part = bytes | str | tuple[int, ...]

_EDGES = sorted({max(2**bits + step, 0) for bits in (0, 2, 6, 7, 8, 15, 16, 24, 31, 32, 62, 63) for step in (-1, 0, 1)})
_EDGES.append(2**64 - 1)
_WORDS = ["|u1", "|b1", "<i2", ">u2", "<f4", ">f8", "<c16", "<f16", "|S0", "|S3", "<U1", "|V0", "|V7", "|O", "|a1"]
_WORDS += ["<M8", "<m8[0s]", "bfloat16", ">bfloat16", "int4", "F32", "BF16", "BOOL", "1", "P", "PA", "RGBA", "I;16"]
_WORDS += ["", ".", "/", "\0", "\ud800", "é", "a", "tensor"]
_VALUES = [None, True, False, -1, 0.5, float("nan"), float("inf"), 10**30, [], {}, [[]], [0], {"base64": "AA=="}]
_NUMBER = re.compile(rb"-?\d{1,20}")


def mutate(rng: Random, part: Part) -> Part:
    if isinstance(part, tuple):
        return _numbers(rng, part)
    return _text(rng, part) if isinstance(part, str) else _bytes(rng, part)


def _number(rng: Random, old: int) -> int:
    near = [old + 1, old - 1, old + rng.randint(-16, 16), 2 * old, 3 * old, old // 2, rng.randrange(70)]
    return rng.choice(_EDGES if rng.random() < 0.4 else near)


def _numbers(rng: Random, numbers: tuple[int, ...]) -> tuple[int, ...]:
    at = rng.randrange(len(numbers) or 1)
    new = _number(rng, numbers[at] if numbers else 0) % 2**64
    return numbers[:at] + rng.choice([(new,)] * 6 + [(), (1, new)]) + numbers[at + 1 :]


def _place(rng: Random, size: int) -> int:
    """Tables and sizes are near the ends, so aim there more often."""
    from_an_end = min(int((size + 1) ** rng.random()) - 1, size - 1)
    return rng.choice([from_an_end, from_an_end, size - 1 - from_an_end, rng.randrange(size), rng.randrange(size)])


def _bytes(rng: Random, data: bytes) -> bytes:
    if not data:
        return rng.randbytes(rng.randint(1, 20))
    at, length = _place(rng, len(data)), rng.choice([1, 2, 4, 4, 8])
    match rng.randrange(14):
        case 0 | 1 | 2:
            length, new = 1, bytes([data[at] ^ 1 << rng.randrange(8)])
        case 3 | 4:
            length, new = 1, bytes([rng.choice([0, 255, rng.randrange(256), rng.randrange(16)])])
        case 5 | 6 | 7:
            at, order = rng.choice([at, at - at % length]), rng.choice(["little", "little", "big"])
            new = (_number(rng, int.from_bytes(data[at : at + length], order)) % 256**length).to_bytes(length, order)
        case 8:
            length, new = rng.randint(1, 2), wire.varints(rng.choice(_EDGES))
        case 9 if found := _NUMBER.search(data, at):
            at, length, new = found.start(), len(found[0]), b"%d" % _number(rng, int(found[0]))
        case 10:
            new = data[(start := rng.randrange(len(data))) : start + rng.randint(1, 40)]
            length = rng.choice([0, len(new)])
        case 11:
            new = rng.choice([b"", rng.randbytes(length)])
        case 12:
            at, new = len(data), bytes(rng.randint(1, 40))
        case _:
            length, new = len(data), b""
    return data[:at] + new + data[at + length :]


def _text(rng: Random, text: str) -> str:
    """JSON mostly stays JSON, so that what reads its fields is reached."""
    if rng.random() < 0.85:
        try:
            return json.dumps(_json(rng, json.loads(text)), separators=(",", ":"))
        except ValueError:
            if rng.random() < 0.6 and len(text) < 30:
                return rng.choice(_WORDS)
    return _bytes(rng, to_bytes(text)).decode(errors="surrogateescape")


def to_bytes(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return text.encode(errors="surrogatepass")


def _json(rng: Random, value: Any) -> Any:
    if isinstance(value, dict | list) and value and rng.random() < 0.96:
        keys = list(value) if isinstance(value, dict) else range(len(value))
        key, luck = rng.choice(keys), rng.random()
        if luck < 0.85:
            value[key] = _json(rng, value[key])
        elif luck < 0.9:
            del value[key]
        elif isinstance(value, list):
            value.insert(key, rng.choice(value))
        else:
            value[rng.choice(_WORDS)] = value[key]
        return value
    if isinstance(value, int | str) and rng.random() < 0.75:
        if isinstance(value, bool):
            return not value
        return _number(rng, value) if isinstance(value, int) else _text(rng, value)
    return rng.choice([*_VALUES, [value], rng.choice(_WORDS)])
