"""Write the cases of golden/ that tests/golden lacks, and add them to its manifest.

For a release, pass its version: each case that it writes differently is then added as VERSION-NAME.
A golden file stands for data that users hold, so none is ever written twice: if one stops decoding, mend the decoder.
"""

import hashlib
import json
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
from golden.archives import all_archives
from golden.frames import all_frames
from golden.inputs import Case
from PIL import Image

from tensorzip.common import dtypes

FOLDER = Path(__file__).resolve().parents[1] / "tests" / "golden"
MANIFEST = FOLDER / "manifest.json"


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def describe_tensors(tensors: dict[str, Any]) -> list[dict[str, Any]]:
    return [{"name": name, **_describe_tensor(tensor)} for name, tensor in tensors.items()]


def _describe_tensor(tensor: Any) -> dict[str, Any]:
    array = np.asarray(tensor)
    if isinstance(tensor, Image.Image) and tensor.mode == "1":
        array = array.view("u1") != 0  # Pillow's true is 255.
    return {"dtype": dtypes.to_text(array.dtype), "shape": list(array.shape), "sha256": sha256(array.tobytes())}


def describe_image(image: Image.Image) -> dict[str, Any]:
    return {"mode": image.mode, "palette": image.getpalette(), "info": {k: repr(v) for k, v in image.info.items()}}


def describe_folder(contents: dict[str, bytes | None]) -> dict[str, str | None]:
    return {path: None if data is None else sha256(data) for path, data in contents.items()}


def _describe_case(case: Case) -> dict[str, Any]:
    image = case.tensors.get("tensor")
    entry = {
        "sha256": sha256(case.data),
        "tensors": describe_tensors(case.tensors),
        "image": describe_image(image) if isinstance(image, Image.Image) else None,
        "metadata": case.metadata,
        "base": case.base,
        "file": case.file and sha256(case.file),
        "folder": case.folder and describe_folder(case.folder),
    }
    return {key: value for key, value in entry.items() if value is not None}


def read_manifest() -> dict[str, Any]:
    return json.loads(MANIFEST.read_text("utf-8"))


def main(release: str | None = None) -> None:
    manifest = read_manifest()
    known = {entry["sha256"] for entry in manifest.values()}
    names = {*manifest, *(re.sub(r"^\d[\d.]*-", "", name) for name in manifest)}
    for name, case in (all_frames() | all_archives()).items():
        if release and sha256(case.data) not in known:
            name = f"{release}-{name}"
        if name not in names and sha256(case.data) not in known:
            with (FOLDER / name).open("xb") as file:
                file.write(case.data)
            manifest[name] = _describe_case(case)
            print(f"added {name}, {len(case.data):,} bytes")
    lines = [f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in sorted(manifest.items())]
    MANIFEST.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8", newline="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
