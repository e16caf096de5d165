"""What `tensorzip quantize` does: image files to palette PNGs and GIFs, spread over the cores."""

import io
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, BinaryIO, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tensorzip.backend import threads
from tensorzip.common.dtypes import Array
from tensorzip.errors import TensorzipError
from tensorzip.io.streams import size_of
from tensorzip.io.urls import Url
from tensorzip.pictures.palettes import fidelity, quantization
from tensorzip.pictures.palettes.colors import to_rgba
from tensorzip.pictures.palettes.quantized import Quantized
from tensorzip.pictures.png.pillow import with_appearance
from tensorzip.pictures.reading.viewing import display
from tensorzip.pictures.reading.viewing.samples import to_bytes

Value = TypeVar("Value")

_SAMPLED_PIXELS = 1 << 22  # of all the files together, for a shared palette
_FEWEST_SAMPLED = 256  # of one file
_DURATION = 100  # of a still image in an animation


class GrowthError(TensorzipError):
    """The result would be larger than its source."""


class Job(NamedTuple):
    source: Path | Url
    target: Path | Url

    @property
    def is_gif(self) -> bool:
        return Path(self.target.name).suffix.lower() == ".gif"


class Result(NamedTuple):
    jobs: Sequence[Job]  # several are the frames of an animation
    frames: int
    colors: int
    nbytes: int
    psnr: float
    source_bytes: int


@dataclass(frozen=True)
class FileQuantizer:
    """One bad file goes to `failed` and the rest go on. `done` and `failed` are called one at a time, in order."""

    colors: int
    method: str
    dither: str | None
    sample_factor: int
    min_psnr: float | None
    may_grow: bool
    duration: int | None  # of every frame, in place of its own
    threads: int | None
    writing: Callable[[Job], AbstractContextManager[BinaryIO]]
    done: Callable[[Result], None]
    failed: Callable[[Job, Exception], None]
    advance: Callable[[Job], None]  # after each pass over a file

    def write_each(self, jobs: Sequence[Job], *, shared_palette: bool) -> None:
        """A shared palette is found from samples of the files, which are then read again, so few are ever in memory."""
        palette = None
        if shared_palette and jobs:
            share = max(_SAMPLED_PIXELS // len(jobs), _FEWEST_SAMPLED)
            samples = self._gather(lambda job: _sample(_read(job), share), jobs)
            if not samples:
                return
            pixels = np.concatenate(_alike(list(samples.values())))
            jobs, palette = list(samples), self._quantize([pixels[None]], self.colors, None, self.threads).palette
        # Threads go to files first, and those left over work inside each image.
        inner = max((self.threads or threads.default_count()) // max(len(jobs), 1), 1)
        self._each(partial(self._write, palette=palette, threads=inner), jobs, lambda _, result: self.done(result))

    def write_animation(self, jobs: Sequence[Job]) -> None:
        """One GIF with one colour table, and the frames of every job. All the frames are in memory."""
        with self.writing(jobs[0]) as file:
            films = self._gather(_read, jobs)
            if not films:
                raise TensorzipError("none of the frames could be read")
            sizes = {job: "{1}x{0}".format(*film.frames[0].pixels.shape) for job, film in films.items()}
            first = next(iter(sizes))
            for job, size in sizes.items():
                if size != sizes[first]:
                    raise TensorzipError(f"frames differ: {first.source} is {sizes[first]} and {job.source} is {size}")
            frames = [(job, films[job]) for job in jobs if job in films]  # A file may be named more than once.
            result = self._write_films(file, frames, None, self.threads)
        self.done(result)

    def _write(self, job: Job, palette: NDArray[np.uint8] | None, threads: int) -> Result:
        with self.writing(job) as file:  # first, so that an output that is refused costs nothing
            return self._write_films(file, [(job, _read(job))], palette, threads)

    def _write_films(
        self, file: BinaryIO, films: list[tuple[Job, display.Film]], palette: Array | None, threads: int | None
    ) -> Result:
        """All their frames as one file, on this palette or on one that is found for them."""
        (job, first), jobs = films[0], [job for job, _ in films]
        originals = _alike([frame.pixels for _, film in films for frame in film.frames])
        result, errors = self._reduce(originals, job.is_gif, palette, threads)
        durations = [self.duration or each for _, film in films for each in film.durations or [_DURATION]]
        plays, encoded = first.plays if len(films) == 1 else 0, io.BytesIO()
        result.save(encoded, format="gif" if job.is_gif else "png", duration=durations, plays=plays)
        data = encoded.getvalue()
        if not job.is_gif:
            data = with_appearance(data, first.frames[0].appearance)
        source_bytes = sum(size_of(each.source) for each in jobs)  # before the output may replace one
        if not self.may_grow and 0 < source_bytes < len(data):
            raise GrowthError(f"it would grow from {source_bytes:,} to {len(data):,} bytes")
        file.write(data)
        return Result(jobs, len(errors), len(result.palette), len(data), fidelity.psnr(fmean(errors)), source_bytes)

    def _reduce(
        self, originals: list[Array], is_gif: bool, palette: Array | None, threads: int | None
    ) -> tuple[Quantized, list[float]]:
        """With each frame's error. The floor counts all that is lost, the low bits and a GIF's soft edges too."""
        frames = list(map(_for_gif, originals)) if is_gif else originals
        if palette is not None:
            frames = [display.widen(frame, max(palette.shape[1], frame.shape[2])) for frame in frames]

        def attempt(colors: int) -> tuple[tuple[Quantized, list[float]], float]:
            if palette is None:
                result = self._quantize(frames, colors, self.dither, threads)
            else:
                result = quantization.remap(frames, palette, dither=self.dither, layout="HWC", threads=threads)
            rgba = to_rgba(result.palette)
            errors = [fidelity.mean_square_error(*pair, rgba) for pair in zip(originals, result.indices, strict=True)]
            return (result, errors), fidelity.psnr(max(errors))

        if self.min_psnr is None:
            return attempt(self.colors)[0]
        counts = range(2, self.colors + 1) if palette is None else range(len(palette), len(palette) + 1)
        return fidelity.with_fewest_colors(attempt, counts, self.min_psnr)

    def _quantize(self, frames: list[Array], colors: int, dither: str | None, threads: int | None) -> Quantized:
        return quantization.quantize(
            frames,
            colors,
            method=self.method,
            dither=dither,
            sample_factor=self.sample_factor,
            shared_palette=True,
            layout="HWC",
            threads=threads,
        )

    def _gather(self, work: Callable[[Job], Value], jobs: Sequence[Job]) -> dict[Job, Value]:
        gathered: dict[Job, Value] = {}
        self._each(work, jobs, gathered.__setitem__)
        return gathered

    def _each(self, work: Callable[[Job], Value], jobs: Sequence[Job], take: Callable[[Job, Value], None]) -> None:
        def attempt(job: Job) -> tuple[Job, Value | Exception]:
            try:
                return job, work(job)
            except Exception as error:
                return job, error

        def deliver(attempted: tuple[Job, Value | Exception]) -> None:
            job, outcome = attempted
            if isinstance(outcome, Exception):
                self.failed(job, outcome)
            else:
                take(job, outcome)
            self.advance(job)

        threads.run(attempt, jobs, len(jobs), self.threads, deliver)


def _read(job: Job) -> display.Film:
    return display.film_from_file(job.source, srgb=job.is_gif)


def _alike(images: list[NDArray[Any]]) -> list[NDArray[Any]]:
    channels = max(image.shape[-1] for image in images)
    return [display.widen(image, channels) for image in images]


def _sample(film: display.Film, count: int) -> NDArray[np.uint8]:
    """About `count` pixels, with every colour of an image that has few, so that a drawing can still come out exact."""
    image = np.concatenate(_alike([to_bytes(frame.pixels, "image") for frame in film.frames]))
    pixels = image.reshape(-1, image.shape[2])
    if len(pixels) <= count:
        return pixels
    picked = pixels[np.random.default_rng(0).integers(len(pixels), size=count)]
    few = Image.fromarray(image[..., 0] if image.shape[2] == 1 else image).getcolors(256) or []
    kept = np.array([colour for _, colour in few], np.uint8).reshape(-1, image.shape[2])
    if image.shape[2] == 4:  # however rare they are, clear and opaque must stay so
        kept = np.concatenate([kept, pixels[[pixels[:, 3].argmin(), pixels[:, 3].argmax()]]])
    return np.concatenate([picked, kept])


def _for_gif(pixels: NDArray[Any]) -> NDArray[Any]:
    """A GIF's pixel is clear or opaque, so no colours should be spent on what lies between."""
    if pixels.shape[2] < 4:
        return pixels
    opaque = pixels.dtype.type(np.iinfo(pixels.dtype).max)
    return np.dstack([pixels[..., :3], (pixels[..., 3] > opaque // 2) * opaque])
