"""The caller's own files that a model needs, for machines that cannot see them."""

import sys
import sysconfig
from dataclasses import replace
from importlib.machinery import PathFinder
from pathlib import Path

from kiteray.models.catalogue.names import ModelSource

OWN = "own"
CODE = "code"
FOLDER_SUFFIXES = (".json", ".safetensors", ".bin")
TRAINER_STATE = ("optimizer", "scheduler", "training_args")


def local_files(source: ModelSource) -> dict[str, Path]:
    """List a model's own weights and Python sources, by their paths under the folder that `relocated` takes."""
    if source.is_code:
        return {f"{CODE}/{name}": path for package in _packages(source) for name, path in _sources(package, source)}
    if source.path is None:
        return {}
    path = Path(source.path)
    if not path.is_dir():
        return {f"{OWN}/{path.name}": path} if path.is_file() else {}
    files = (file for file in sorted(path.iterdir()) if file.is_file() and file.suffix in FOLDER_SUFFIXES)
    return {f"{OWN}/{path.name}/{file.name}": file for file in files if not file.name.startswith(TRAINER_STATE)}


def relocated(source: ModelSource, folder: Path) -> ModelSource:
    """Point a source at the copies of its `local_files` under `folder`."""
    if source.is_code:
        return replace(source, path=str(folder / CODE))
    moved = folder / OWN / Path(source.path or "").name
    return replace(source, path=str(moved)) if source.path and moved.exists() else source


def own_packages(source: ModelSource) -> set[str]:
    """Name the packages that a model's code comes from, apart from installed ones."""
    return {package for package in _packages(source) if _sources(package, source)} if source.is_code else set()


def _packages(source: ModelSource) -> set[str]:
    names = (
        [type(part).__module__ for part in source.module.modules()] if source.module is not None else [source.reference]
    )
    return {name.replace(":", ".").partition(".")[0] for name in names} - {"__main__", "kiteray"}


def _sources(package: str, source: ModelSource) -> list[tuple[str, Path]]:
    """List a package's Python files. An installed package gives none, since workers must have it themselves."""
    spec = PathFinder.find_spec(package, [*sys.path, source.path or "."])
    places = [] if spec is None else spec.submodule_search_locations or [spec.origin or ""]
    installed = [sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")]
    roots = [Path(place).absolute() for place in places if not any(map(Path(place).is_relative_to, installed))]
    return [
        (file.relative_to(root.parent).as_posix(), file)
        for root in roots
        for file in (root.rglob("*.py") if root.is_dir() else [root])
    ]
