"""`tensorzip tflite`: a model that TFLite Micro decodes as it runs."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

from tensorzip.cli import options, streams
from tensorzip.cli.messages import UsageError
from tensorzip.cli.outputs import Outputs
from tensorzip.formats.tflite.choice import NEEDED_EARLY
from tensorzip.formats.tflite.compression import CompressedModel, compress_model
from tensorzip.io.text import aligned

DESCRIPTION = """\
Rewrite a .tflite model with TFLite Micro's DECODE operators. Each constant tensor
gets the method that saves most (LUT, Huffman or pruning), or none. Nothing is
lost without --bits or --sparsity. What the CMSIS-NN or Xtensa kernels need before
it is decoded is left alone, unless you pass --no-optimized-kernels.
"""
EXAMPLES = """\
  tensorzip tflite model.tflite -o small.tflite
  tensorzip tflite model.tflite -o small.tflite --bits 4 --no-optimized-kernels
  tensorzip tflite model.tflite -o small.tflite --spec spec.yaml
"""

_COLUMNS = ("tensor", "dtype", "shape", "method", "bytes", "stored", "error", "name")
_SIDES = "<<<<>>><"  # names come last, as they can be very long


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("input", metavar="IN", help="a .tflite model; - is standard input")
    options.add_destination(parser)
    bits, fraction = options.whole_number(1, 7), options.number("from 0 to 1", lambda share: 0 <= share <= 1)
    add("--bits", type=bits, metavar="N", help="bin weights to 2**N values a channel; 1 to 7")
    add("--sparsity", type=fraction, metavar="S", help="set this fraction of the weights to zero; 0 to 1")
    add("--spec", type=Path, metavar="FILE", help="TFLite Micro's YAML list of tensors and methods")
    add(
        "--optimized-kernels",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="keep the model safe on the CMSIS-NN and Xtensa kernels (the default), or compress what they need too",
    )
    options.add_force(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.output is None and arguments.input != streams.PIPE:
        raise UsageError("name the output with -o")
    output = arguments.output or streams.PIPE

    def work(name: str) -> None:
        outputs = Outputs([streams.locate(name), arguments.spec], force=arguments.force)
        with (
            streams.reading(name) as source,
            outputs.writing(output, like=streams.locate(name), also_from=[arguments.spec]) as target,
        ):
            original = source.read()
            result = compress_model(
                original,
                bits=arguments.bits,
                sparsity=arguments.sparsity,
                spec=arguments.spec,
                optimized_kernels=arguments.optimized_kernels,
            )
            target.write(result.data)
        lines = [*_table(result), *_summary(result, len(original)), *_advice(result)]
        print("\n".join(lines), file=sys.stderr if output == streams.PIPE else sys.stdout)

    return streams.for_each([arguments.input], work, if_folder="name a .tflite file").status


def _table(result: CompressedModel) -> list[str]:
    rows = [_COLUMNS]
    for each in result.tensors:
        about = f"{each.subgraph}.{each.index}", each.dtype, str(each.shape), each.method or "-"
        sizes = f"{each.nbytes:,}", f"{each.compressed_nbytes:,}", f"{100 * each.error:#.3g}%" if each.error else "0"
        rows.append((*about, *sizes, f"{each.name} ({each.reason})" if each.reason else each.name))
    return aligned(rows, _SIDES)


def _summary(result: CompressedModel, size: int) -> Iterator[str]:
    if not any(each.method for each in result.tensors):
        yield f"{size:,} bytes, unchanged: no tensor was compressed"
        return
    kind = "lossy" if any(each.error for each in result.tensors) else "lossless"
    change = f"{abs(1 - len(result.data) / size):.1%} {'smaller' if len(result.data) <= size else 'larger'}"
    yield f"{size:,} -> {len(result.data):,} bytes, {change}, {kind}"
    yield f"decoding needs up to about {result.extra_arena_bytes:,} more bytes of arena"


def _advice(result: CompressedModel) -> Iterator[str]:
    if spared := sum(each.nbytes for each in result.tensors if (each.reason or "").startswith(NEEDED_EARLY)):
        yield f"{spared:,} bytes of tensors were left alone for the kernels named above"
        yield "if your firmware uses other kernels, --no-optimized-kernels compresses those tensors too"
