"""What the tests of the Zarr codec share."""

import pytest
import zarr

from tensorzip.integrations.zarr import TensorzipCodec

PIPELINES = [name for name in ("BatchedCodecPipeline", "FusedCodecPipeline") if hasattr(zarr.core.codec_pipeline, name)]


@pytest.fixture(params=PIPELINES)
def zarr_pipeline(request):
    """Each pipeline that this Zarr has. `.ci/check_newest_zarr.sh` installs a Zarr that has both."""
    with zarr.config.set({"codec_pipeline.path": f"zarr.core.codec_pipeline.{request.param}"}):
        yield


def create(path, array, chunks, **options):
    options = {"serializer": TensorzipCodec(), "compressors": None, **options}
    stored = zarr.create_array(path, shape=array.shape, dtype=array.dtype, chunks=chunks, **options)
    stored[...] = array
    return stored


def numcodec(name, **configuration):
    return {"name": f"numcodecs.{name}", "configuration": configuration}
