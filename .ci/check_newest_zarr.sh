#!/usr/bin/env bash
# The Zarr tests on the newest Zarr, under each of its pipelines. It needs a newer Python than tensorzip does.
# Run it once the kernels are built, as `make test` does. ZARR_PYTHON names the Python to use.
set -euo pipefail
cd "$(dirname "$0")/.."

folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

shopt -s nullglob
candidates=(python3 python3.{12..14})
if command -v pyenv > /dev/null; then
    candidates+=("$(pyenv root)"/versions/3.1[2-9]*/bin/python)
fi
python=${ZARR_PYTHON:-}
for candidate in "${candidates[@]}"; do
    if [[ -z $python ]] && "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2> /dev/null; then
        python=$candidate
    fi
done
if [[ -z $python ]]; then
    command -v micromamba > /dev/null || { echo "Set ZARR_PYTHON to Python 3.12+, or install micromamba" >&2; exit 1; }
    micromamba create --yes --quiet --prefix "$folder/conda" --override-channels --channel conda-forge python=3.12
    python=$folder/conda/bin/python
fi

# Only the dependencies are installed. The checkout's prebuilt kernels suit every Python, so nothing is compiled.
"$python" -m venv "$folder/venv"
python=$folder/venv/bin/python
"$python" - "$folder" <<'END'
import sys, sysconfig, tomllib
from pathlib import Path

folder, project = Path(sys.argv[1]), tomllib.loads(Path("pyproject.toml").read_text())["project"]
(folder / "requirements.txt").write_text("\n".join(project["dependencies"]))
# Zarr finds the codecs through their entry points.
(info := Path(sysconfig.get_path("purelib"), "tensorzip-0.dist-info")).mkdir()
(info / "METADATA").write_text("Metadata-Version: 2.1\nName: tensorzip\nVersion: 0\n")
groups = project["entry-points"].items()
(info / "entry_points.txt").write_text("".join(f"[{name}]\ntensorzip = {each['tensorzip']}\n" for name, each in groups))
END
"$python" -m pip install --quiet --no-compile --disable-pip-version-check \
    --requirement "$folder/requirements.txt" "zarr>=3.5" xarray pytest

unset PYTHONDONTWRITEBYTECODE
PYTHONPATH=$PWD "$python" -m pytest -q -p no:cacheprovider tests/integrations/test_{zarr,zarr_bounds,numcodecs}.py
