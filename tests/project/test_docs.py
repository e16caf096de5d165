"""Every example in the README and the manual runs."""

import os
import re
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest
import sample_files
from support import run_python

from tensorzip.codecs import plug_ins

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


def examples(language):
    """By path, since pages in different folders share names."""
    return {
        f"{page.relative_to(ROOT).as_posix()}-{number}": text
        for page in PAGES
        for number, text in enumerate(re.findall(f"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
    }


PYTHON, SHELL = examples("python"), examples("sh")
ELSEWHERE = {
    "nvidia.dali": None,  # Run by hand, as the page says.
    "device='cuda'": "tests/simulated/test_libraries.py",
    "LocalCluster": "test_the_dask_example_on_a_cold_cache",
}


@pytest.fixture
def folder(tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plug_ins, "registered", {})

    def holding_the_inputs_of(example):
        for pattern, module in (r"torch|\.pt\b", "torch"), (r"\.tflite", "ai_edge_litert"):
            if re.search(pattern, example):
                pytest.importorskip(module)
        sample_files.make_those_in(example, lambda: request.getfixturevalue("shared"))

    return holding_the_inputs_of


def run_script(example, **environment):
    """In a file and a process of its own, which workers that are spawned need."""
    Path("example.py").write_text(example)
    environment = {**os.environ, **environment}
    done = subprocess.run([sys.executable, "example.py"], env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "name", [name for name, text in PYTHON.items() if not any(mark in text.replace('"', "'") for mark in ELSEWHERE)]
)
def test_python(name, folder):
    folder(example := PYTHON[name])
    if "__main__" in example:
        run_script(example)
    else:
        exec(example, {})


def test_the_dask_example_on_a_cold_cache(folder, tmp_path):
    """No worker compiles anything."""
    [example] = [text for text in PYTHON.values() if "LocalCluster" in text]
    threads = "        assert set(Client.current().run(tensorzip.backend.threads.default_count).values()) == {1}\n"
    run_script(f"import tensorzip.backend.threads\n{example}{threads}", TENSORZIP_CACHE_DIR=str(tmp_path / "cache"))
    assert not (tmp_path / "cache").exists()
    code = """
        import zarr
        stored = zarr.open_array("weights.zarr")
        stored[...] = stored[...]
        print(round(stored[...].std(), 2), stored.nbytes_stored() < 0.85 * stored.nbytes)
    """
    assert run_python(code, TENSORZIP_CACHE_DIR=tmp_path / "cache") == "1.0 True"


@pytest.mark.parametrize("name", SHELL)
def test_shell(name, folder):
    """.ci/run and .ci/check_packages.py run the `make` and `pip` lines. Those are only checked for their names here."""
    project, commands = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"], []
    for line in SHELL[name].splitlines():
        if line.startswith("make "):
            assert f"\n{line.split()[1]}:" in (ROOT / "Makefile").read_text()
        elif line.startswith("pip install"):
            assert set(re.findall(r"\[(\w+)\]", line)) <= project["optional-dependencies"].keys()
        else:
            commands.append(line)
    folder(script := "\n".join(commands))
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    command = ["bash", "-e", "-o", "pipefail", "-c", script]
    done = subprocess.run(command, env={**os.environ, "PATH": path}, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr


def test_the_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
            found = page.parent / target if target else page
            assert found.exists(), f"{page.relative_to(ROOT)} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", found.read_text("utf-8"), re.MULTILINE)
                assert anchor in {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}, anchor
