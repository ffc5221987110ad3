"""Memory's installer, with real pip in a new environment, against package indexes of tiny wheels."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import dotenv
import pytest

from ailab.core.errors import Unavailable
from ailab.core.process import installing
from ailab.core.storage.files import locked
from memory.indexing.runtime import Runtime

ROOT = Path(__file__).parents[2]


def publish(index, name, version):
    (folder := index / name).mkdir(parents=True)
    stem = f"{name.replace('-', '_')}-{version}"
    with zipfile.ZipFile(folder / (file := f"{stem}-py3-none-any.whl"), "w") as wheel:
        wheel.writestr(f"{name.replace('-', '_')}.py", "")
        wheel.writestr(
            f"{stem}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        )
        wheel.writestr(
            f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    (folder / "index.html").write_text(f'<!DOCTYPE html><a href="{file}">{file}</a>')


@pytest.fixture
def install(folder):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    [packages] = (folder / "venv").glob("lib/*/site-packages")
    (folder / "tools").mkdir()
    for name in ("pip", "dotenv", "cronsim", "tzlocal"):
        (folder / "tools" / name).symlink_to(Path(dotenv.__file__).parents[1] / name)
    (packages / "paths.pth").write_text(f"{ROOT}\n{folder / 'tools'}\n")
    wanted = '["numpy", "sentence-transformers", "torch==2.0"]'
    (folder / "pyproject.toml").write_text(f"[project.optional-dependencies]\nmemory = {wanted}\n")
    (folder / "requirements.txt").touch()
    for name in ("numpy", "sentence-transformers"):
        publish(folder / "usual", name, "1.0")

    def run(**settings):
        environment = {
            "PATH": os.environ["PATH"],
            "PIP_CONFIG_FILE": os.devnull,
            "AILAB_HOME": str(folder / "home"),
        }
        environment |= {
            "PIP_INDEX_URL": (folder / "usual").as_uri(),
            "AILAB_TORCH_INDEX": (folder / "cpu").as_uri(),
        }
        command = [folder / "venv/bin/python", "-m", "machine.setup.memory", folder]
        done = subprocess.run(
            command, env=environment | settings, cwd=folder, capture_output=True, text=True, check=True
        )
        return done.stderr, {each.stem for each in packages.glob("*.dist-info")}

    run.packages = packages
    return run


def test_the_cpu_build_is_taken_where_its_index_answers_and_what_was_cut_short_is_redone(install, folder):
    publish(folder / "cpu", "torch", "2.0+cpu")
    publish(folder / "usual", "torch", "2.0")
    (half := install.packages / "numpy-1.0.dist-info").mkdir()
    (half / "METADATA").write_text("Metadata-Version: 2.1\nName: numpy\nVersion: 1.0\n")
    said, installed = install()
    assert installed == {"numpy-1.0", "torch-2.0+cpu", "sentence_transformers-1.0"}
    assert (install.packages / "numpy.py").exists()
    assert "3 of 3" in said
    assert install() == ("", installed)


def test_without_any_torch_it_names_the_way_out_and_later_takes_the_usual_one(install, folder):
    assert install(AILAB_EMBEDDER="none") == ("", set())
    said, installed = install()
    assert "AILAB_EMBEDDER_URL" in said
    assert installed == {"numpy-1.0"}
    publish(folder / "usual", "torch", "2.0")
    assert "torch-2.0" in install()[1]


def test_the_server_imports_nothing_that_is_half_installed(folder, monkeypatch, configure, settings):
    configure(embedder=type(settings.AILAB.embedder)())
    monkeypatch.setattr(installing, "MEMORY_LOCK", folder / "lock")
    with locked(folder / "lock"), pytest.raises(Unavailable, match="still being installed"):
        Runtime().load()
    assert not installing.is_memory_being_installed()
