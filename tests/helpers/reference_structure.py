"""The steps from 32 up, for the reference decoder. Each takes its parameters, n, w and a reader of the next child."""

import numpy as np


def fields(source, n, width, child):
    found = [source.varints(2) for _ in range(source.varint())]
    rows = n * width // sum(kind % 16 * count for kind, count in found)
    columns = [
        child(rows * count, kind % 16).astype(f"{'<>'[kind // 16]}u{kind % 16}").view("u1").reshape(rows, -1)
        for kind, count in found
    ]
    return np.hstack(columns).ravel().view(f"<u{width}")


STEPS = {32: fields}
