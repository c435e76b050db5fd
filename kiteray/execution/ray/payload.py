"""A model's way to a worker, through the object store."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from kiteray.errors import ModelError, one_line
from kiteray.execution.ray.patches import ray
from kiteray.models.catalogue.names import ModelSource
from kiteray.models.checkpoints.local_files import local_files, own_packages, relocated


@dataclass(frozen=True)
class ModelPayload:
    """A model as it is sent. It holds references, so that a worker fetches weights only when it has to load them."""

    source: ModelSource
    module: ray.ObjectRef | None
    files: dict[str, ray.ObjectRef]
    import_paths: list[str]
    packages: set[str]
    """The caller's own packages, which may have been edited since a worker imported them."""

    @classmethod
    def of(cls, source: ModelSource, same_machine: bool) -> Self:
        try:
            module = None if source.module is None else ray.put(source.module)
            files = (
                {} if same_machine else {name: ray.put(path.read_bytes()) for name, path in local_files(source).items()}
            )
        except Exception as error:  # each thing that cannot be pickled says so in its own way
            raise ModelError(f"it cannot be sent to a worker ({one_line(error)})") from error
        import_paths = [str(Path(path).absolute()) for path in sys.path] if source.is_code and same_machine else []
        return cls(replace(source, module=None), module, files, import_paths, own_packages(source))

    @contextmanager
    def unpacked(self) -> Iterator[ModelSource]:
        with TemporaryDirectory(prefix="kiteray-model-") as folder:
            for name, reference in self.files.items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_bytes(ray.get(reference))
            source = relocated(self.source, Path(folder)) if self.files else self.source
            own = [source.path] if source.is_code and source.path else []
            added = [path for path in (*self.import_paths, *own) if path not in sys.path]
            sys.path += added
            for name in [name for name in sys.modules if name.partition(".")[0] in self.packages]:
                del sys.modules[name]
            importlib.invalidate_caches()
            try:
                yield source if self.module is None else replace(source, module=ray.get(self.module))
            finally:
                sys.path[:] = [path for path in sys.path if path not in added]
