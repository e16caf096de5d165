"""Loading a Caffe model and a Paddle archive of 16 MB."""

import importlib.metadata
import io

import numpy as np

import tensorzip as tz
from tensorzip.formats import paddle
from tensorzip.formats.caffe import schema


class OldCheckpoints:
    def setup(self) -> None:
        if not any(importlib.metadata.distributions(name="protobuf")):
            raise NotImplementedError("protobuf is not installed")  # asv's way to skip
        weights = np.random.default_rng(0).standard_normal((16, 512, 512), np.float32)
        net = schema.classes()["Net"]()
        for number, weight in enumerate(weights):
            blob = net.layer.add(name=b"fc%d" % number, type=b"InnerProduct").blobs.add(shape={"dim": weight.shape})
            blob.MergeFromString(b"\x2a\x80\x80\x40" + weight.tobytes())  # field 5, packed, of 1 MiB
        self.caffemodel, self.tar = io.BytesIO(net.SerializeToString()), io.BytesIO()
        paddle.from_torch(weights, list("abcdefgh")).to_tar(self.tar)

    def time_load_caffe(self) -> None:
        tz.load(self.caffemodel)

    def time_load_paddle(self) -> None:
        tz.load(self.tar)
