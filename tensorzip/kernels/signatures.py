"""The parameters of each CPU kernel, from which all are compiled ahead.

A parameter is "int", "bool", "float", or a pointer such as "u16*". A pointer takes any contiguous buffer whose items
have that size. The tests fail if a kernel is missing here.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

_WORDS, _INTEGERS = "u8 u16 u32 u64", "i8 i16 i32 i64"


class Overload(NamedTuple):
    """A kernel, for one choice of its parameters' types."""

    kernel: str
    parameters: tuple[str, ...]
    features: str  # What it needs of the processor, in LLVM's words.

    @property
    def module(self) -> str:
        return self.kernel.partition(".")[0]

    @property
    def name(self) -> str:
        return "_".join([self.kernel, *(each[:-1] for each in self.parameters if each.endswith("*"))])


class Row(NamedTuple):
    kernel: str
    parameters: str
    choices: str = "T"  # What T stands for, one at a time.
    features: str = ""

    def overloads(self) -> Iterator[Overload]:
        for choice in self.choices.split():
            yield Overload(self.kernel, tuple(self.parameters.replace("T", choice).split()), self.features)


def itemsize(parameter: str) -> int | None:
    """Of a pointer's elements."""
    return int(parameter[1:-1]) // 8 if parameter.endswith("*") else None


def choose(kernel: str, arguments: Sequence[Any]) -> Overload:
    """The overload that takes these arguments."""
    for overload in (each for row in ROWS if row.kernel == kernel for each in row.overloads()):
        sizes = list(map(itemsize, overload.parameters))
        if len(sizes) == len(arguments) and all(map(_fits, arguments, sizes)):
            return overload
    given = ", ".join(str(getattr(argument, "dtype", type(argument).__name__)) for argument in arguments)
    raise TypeError(f"the kernel {kernel} has no signature for ({given})")


def _fits(argument: Any, size: int | None) -> bool:
    return size is None or size == getattr(argument, "itemsize", 1)


ROWS = (
    Row("bins.decode", "u8* u8* T*", "u16 u32 u64"),
    Row("bins.encode", "T* u8* u8* u8*", "u16 u32 u64"),
    Row("blocks.decode", "u8* int u8* u8* u8*"),
    Row("blocks.encode", "u8* int int u8* u8* u8*"),
    Row("channels.are_correlated", "T* int int", "u8 u16 u32"),
    Row("channels.combine", "T* int T*", _WORDS),
    Row("channels.correlate", "T* int int", "u8 u16 u32"),
    Row("channels.decorrelate", "T* int int", "u8 u16 u32"),
    Row("channels.separate", "T* int T*", _WORDS),
    Row("coefficients.code", "i32* int int bool u8* u8* bool"),
    Row("crc.crc32", "u8* int", features="+vpclmulqdq"),
    Row("deflate.compress", "u8* int bool bool u8* u8*"),
    Row("dictionary.build", "u8* int u16* i64* i32*"),
    Row("dictionary.count", "T* i64*", "u8 u16"),
    Row("dictionary.look_up", "T* i64* int u8*", "u8 u16"),
    Row("ends.narrowest_range", "f64* f64* float"),
    Row("ends.update", "T* float f64* f64*", "f32 f64"),
    Row("exponents.decode", "u8* T*", "u16 u32"),
    Row("exponents.encode", "T* int u8*", "u16 u32"),
    Row("fixed_point.join", "u8* int T*", "u32 u64"),
    Row("fixed_point.split", "T* int T* u8*", "u32 u64"),
    Row("float_delta.decode", "u8* i32* T*", "u16 u32"),
    Row("float_delta.encode", "T* T* int u16* u8*", "u16 u32"),
    Row("fractal_deblock.gather_products", "u16* int int i16* i16* i64*"),
    Row("fractal_deblock.smooth", "u16* int int int i8* i16* i16*"),
    Row("fractal_render.apply_maps", "i32* int int int i16* i16*"),
    Row("fractal_render.make_codebooks", "i16* int int i16*"),
    Row("fractal_render.paint_means", "i32* int int i16*"),
    Row("fractal_search.describe_domains", "i16* int int int int i32*"),
    Row("fractal_search.search_row", "i16* i16* int int int int f32* i32* i32* f32*"),
    Row("fractal_syntax.code", "u8* u8* int int int i32* i32* i32* u16* i32*"),
    Row("kmeans.refine", "f32* f32* int int int i32*"),
    Row("kmeans.use_every_centre", "f32* f32* int int i32*"),
    Row("levels.assign", "f64* int f64* int u8*"),
    Row("levels.choose", "f64* int bool f64* i16* f64*"),
    Row("linear_decoder.decode", "u8* int int int u16* i32* u8* T*", "u8 u16"),
    Row("lossless_check.has_a_pattern", "T* int f64* float float", "f32 f64"),
    Row("lossless_check.merged_gap", "T* float float", "f32 f64"),
    Row("median.forward", "T* int int T*", _WORDS),
    Row("median.inverse", "T* int int T*", _WORDS),
    Row("merging.merge", "f32* int int"),
    Row("nearest.prepare", "u32* bool i32*"),
    Row("neuquant.train", "u32* int int int i32*"),
    Row("noise.is_noise", "T* int float int int int", "u16 u32"),
    Row("pixels.sample", "u8* int int u32*"),
    Row("planes.decode", "u8* u8* u8*"),
    Row("planes.encode", "u8* int int int int u8* u8*"),
    Row("png_filters.apply", "u8* int int int int u8* u8*"),
    Row("points.count_cells", "u32* i64*"),
    Row("points.gather", "u32* i64* int i64* f32*"),
    Row("points.to_codes", "u32*"),
    Row("remap.clear_halos", "u8* int i32* u8*"),
    Row("remap.floyd_steinberg", "u8* int int i32* i32* u8*"),
    Row("remap.ordered", "u8* int int int i32* u8*"),
    Row("remap.plain", "u8* int i32* u8*"),
    Row("screen.decode", "u8* int int u32* i32* u8*"),
    Row("screen.encode", "u8* int int u32* i32* u8*"),
    Row("rounding.find_misses", "T* T* T* u8*", "f32 f64"),
    Row("rounding.find_origin", "T* float float", "f32 f64"),
    Row("rounding.hold_over_misses", "T* u8*", "i32 i64"),
    Row("rounding.quantize", "fT* float float float iT*", "32 64"),
    Row("rounding.quantize_corrections", "fT* f64* float float float float iT*", "32 64"),
    Row("rounding.quantize_logarithms", "fT* float float float float iT*", "32 64"),
    Row("rounding.restore", "iT* float float float fT*", "32 64"),
    Row("rounding.restore_corrections", "iT* f64* float float float float fT*", "32 64"),
    Row("rounding.restore_logarithms", "iT* float float float float fT*", "32 64"),
    Row("runs.put_back", "T* u32* u32* T*", "u16 u32 u64"),
    Row("runs.take_out", "T* i64* u32* u32* T*", "u16 u32 u64"),
    Row("scaled.find_scale", "f64* float"),
    Row("scaled.nearest", "f32* bool int f64* i32*"),
    Row("scaled.nearest", "f64* bool int f64* i64*"),
    Row("scaled.rebuild", "i32* bool int f64* u32* f32*"),
    Row("scaled.rebuild", "i64* bool int f64* u64* f64*"),
    Row("signs.to_zigzag", "T* int T*", _WORDS),
    Row("signs.order", "T*", _WORDS),
    Row("signs.from_zigzag", "T* int", _WORDS),
    Row("sparse.gather", "T* i64* T*", _WORDS),
    Row("sparse.scatter", "T* i64* int T*", _WORDS),
    Row("splitting.split", "f32* int f32* f32*"),
    Row("sub_filter.forward", "T* T* int int", _WORDS),
    Row("sub_filter.inverse", "T* T* int int", _WORDS),
    Row("statistics.decimal_places", "T* int", "f32 f64"),
    Row("statistics.neighbours", "u8* int bool int int int"),
    Row("statistics.repeats", "u8* int bool"),
    Row("statistics.values", "u8* int"),
    Row("tap_fitting.cost", "u8* int bool int int int int"),
    Row("tap_fitting.fit", "u8* int int i64* i64* f32* i16*"),
    Row("tap_fitting.saving", "u8* int i64* i16* int int"),
    Row("taps.forward", "T* int int i64* i16* i32* T*", "u8 u16"),
    Row("taps.forward", "T* int int i64* i16* i64* T*", "u32 u64"),
    Row("taps.inverse", "T* int int i64* i16* i32*", "u8 u16"),
    Row("taps.inverse", "T* int int i64* i16* i64*", "u32 u64"),
    Row("tflm_bits.write_codes", "T* i64* i64* u8*", "u8 u16"),
    Row("tflm_huffman.decode", "u8* u16* int u8*"),
    Row("tflm_huffman.decode", "u8* u32* int T*", "u8 u16"),
    Row("tflm_huffman.find_depths", "i64* i64*"),
    Row("tflm_lut.look_up", "u8* int u8* int int int T*", _INTEGERS),
    Row("tflm_lut.tabulate", "T* bool int int T* u8*", _INTEGERS),
    Row("tflm_pruning.merge", "u8* u8* i8* int T*", _INTEGERS),
    Row("tflm_pruning.split", "T* i8* int u8* T*", _INTEGERS),
    Row("three_arrays.halve", "u8* int u8*"),
    Row("three_arrays.search", "f32* f32* i32*"),
    Row("three_arrays.update", "u8* int f32* i32* i32* u8*"),
    Row("wavefront_decoder.decode", "u8* int int int int int int i16* i16* i32* u8*"),
    Row("wavefront_encoder.encode", "u8* int int int int int int i16* i16* f32* u16* u8*"),
    Row("widen.scale_and_shift", "u8* int int T*", "u16 u32 u64"),
    Row("widen.scale_and_shift", "u16* int int T*", "u32 u64"),
    Row("widen.scale_and_shift", "u32* int int u64*"),
)
