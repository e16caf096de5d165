"""`tensorzip quantize` on animated files and on folders of frames."""

from pathlib import Path

import numpy as np
import pytest
from color_support import few_colours, photo
from command import fail, succeed
from PIL import Image, ImageSequence

from tensorzip.pictures.reading.png_chunks import join, split

FRAMES = [Image.fromarray(np.roll(few_colours(30), step, axis=1)) for step in range(3)]
DURATIONS = [40, 250, 70]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, frames=FRAMES, duration=DURATIONS, **options):
    frames[0].save(name, save_all=True, append_images=frames[1:], duration=duration, lossless=True, **options)


def played(name, mode="RGB"):
    with Image.open(name) as film:
        loop = film.info.get("loop")
        frames = [(np.asarray(each.convert(mode)), each.info["duration"]) for each in ImageSequence.Iterator(film)]
    return np.stack([pixels for pixels, _ in frames]), [duration for _, duration in frames], loop


@pytest.mark.parametrize("plays", [0, 1, 3])
@pytest.mark.parametrize("output", ["out.gif", "out.png"])
@pytest.mark.parametrize("source", ["in.gif", "in.png", "in.webp"])
def test_frames_durations_and_loops_are_kept(source, output, plays):
    def loop(name):
        return {0: 0, 1: None, 3: 2}[plays] if name.endswith("gif") else plays

    write(source, loop=loop(source))
    line = succeed("quantize", source, "-o", output).decode()
    assert line.startswith(f"{source} -> {output}: 3 frames, 30 colours")
    assert line.endswith("exact\n")
    frames, *timing = played(output)
    assert np.array_equal(frames, np.stack(FRAMES))
    assert timing == [DURATIONS, loop(output)]


@pytest.mark.parametrize("flags", [[], ["--shared-palette"]])
def test_an_animated_gif_stays_one_and_a_second_run_passes_over_it(flags):
    write("film.gif")
    write("web.webp")
    FRAMES[0].save("still.gif")
    for _ in range(2):
        succeed("quantize", ".", "-f", *flags)
        names = sorted(path.name for path in Path().glob("*.quantized.*"))
        assert names == ["film.quantized.gif", "still.quantized.png", "web.quantized.png"]
    assert played("film.quantized.gif")[1] == played("web.quantized.png")[1] == DURATIONS


def test_a_default_image_is_no_frame():
    write("in.png", [Image.new("RGB", FRAMES[0].size, "red"), *FRAMES], default_image=True)
    succeed("quantize", "in.png", "-o", "out.gif")
    frames, durations, _ = played("out.gif")
    assert np.array_equal(frames, np.stack(FRAMES))
    assert durations == DURATIONS


@pytest.mark.parametrize(
    ("disposal", "expected"), [(0, [127, 0, 128, 255]), (1, [0, 0, 255, 128]), (2, [0, 0, 255, 128])]
)
def test_a_png_frame_is_blended_over_what_the_last_one_left(disposal, expected):
    frames = [Image.new("RGBA", (4, 4), colour) for colour in [(255, 0, 0, 255), (0, 0, 255, 128)]]
    write("in.png", frames, 50, blend=1, disposal=disposal)
    succeed("quantize", "in.png", "-o", "out.png")
    assert played("out.png", "RGBA")[0][:, 0, 0].tolist() == [[255, 0, 0, 255], expected]


def test_thirty_frames_a_second_stay_in_time():
    write("in.webp", FRAMES * 10, 33)
    succeed("quantize", "in.webp", "-o", "out.gif")
    assert np.abs(np.cumsum(played("out.gif")[1]) - 33 * np.arange(1, 31)).max() <= 5


def test_animations_and_stills_are_joined_and_duration_overrides():
    write("in.gif")
    FRAMES[0].save("end.png")
    succeed("quantize", "in.gif", "end.png", "-o", "joined.gif")
    assert played("joined.gif")[1:] == ([*DURATIONS, 100], 0)
    succeed("quantize", "in.gif", "-o", "even.gif", "--duration", 60)
    assert played("even.gif")[1:] == ([60] * 3, None)


def test_dithering_does_not_flicker():
    frames = [Image.fromarray(photo()) for _ in range(3)]
    for step, frame in enumerate(frames):
        frame.paste("red", (8 * step, 0, 8 * step + 8, 8))
    write("in.png", frames)
    succeed("quantize", "in.png", "-o", "out.gif", "--colors", 8, "--dither", "floyd-steinberg")
    below = played("out.gif")[0][:, 8:]
    assert (below == below[0]).all()


def test_a_folder_goes_in_natural_order():
    names = ["step.png", "step1.png", "Step2.png", "step10.png", "take2/1.png", "take10/0.png"]
    for grey, name in enumerate(names):
        Path("frames", name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), grey).save(Path("frames", name))
    succeed("quantize", "frames", "-o", "out.gif")
    assert played("out.gif", "L")[0][:, 0, 0].tolist() == list(range(len(names)))


@pytest.mark.parametrize("source", ["in.gif", "in.png", "in.webp"])
def test_a_cut_animation_is_refused(source):
    write(source)
    Path(source).write_bytes(Path(source).read_bytes()[:-100])
    assert "damaged" in fail("quantize", source, "-o", "out.gif")
    assert not Path("out.gif").exists()


def test_a_png_that_lacks_a_frame_is_refused():
    write("in.png")
    chunks = split(Path("in.png").read_bytes())
    Path("in.png").write_bytes(join([*chunks[:-3], chunks[-1]]))
    assert "2 of its 3 frames" in fail("quantize", "in.png")
