"""Reading the tensors and plain values in a torch file that also holds objects, without making any of the objects.

`torch.load(weights_only=True)` refuses a whole file for one logger or configuration object in it. Here no name in
the file is ever imported or called: each becomes an inert record, and the records of tensors are then read as data.
"""

import pickle
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple

import torch
from torch import Tensor

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
STORAGE_TYPES = {
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
    "ComplexFloatStorage": torch.complex64,
    "ComplexDoubleStorage": torch.complex128,
}


class _Record:
    """What a pickle says of one object: the name that would make it, the arguments, and the contents."""

    origin = ""
    arguments: tuple[Any, ...]
    entries: dict[Any, Any]
    state: Any

    def __new__(cls, *arguments: Any, **_: Any) -> "_Record":
        record = super().__new__(cls)
        record.arguments, record.entries, record.state = arguments, {}, None
        return record

    def __call__(self, *_: Any) -> "_Record":
        return type(self)()

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def extend(self, values: Any) -> None:
        self.entries.update(enumerate(values, len(self.entries)))

    def append(self, value: Any) -> None:
        self.extend([value])

    add = append


class _Storage(NamedTuple):
    key: str
    dtype: torch.dtype


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")  # Python 2's strings
        self.storages: dict[str, _Storage] = {}
        self.names: list[str] = []

    def find_class(self, module: str, name: str) -> type[_Record]:
        self.names.append(f"{module}.{name}")
        return type("Record", (_Record,), {"origin": name})

    def persistent_load(self, identity: Any) -> _Storage | None:
        if identity[0] == "module":  # the old format stores a module's class with its source
            return identity[1]
        dtype = STORAGE_TYPES.get(identity[1].origin)
        return self.storages.setdefault(identity[2], _Storage(identity[2], dtype)) if dtype else None


def read_inert(path: Path) -> tuple[Any, list[str]]:
    """Return a file's contents, with each object as a dictionary of its attributes, and the names that it refers to."""
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        if is_zip:
            with zipfile.ZipFile(file) as archive:
                folder = archive.namelist()[0].partition("/")[0]
                reader = _Unpickler(archive.open(f"{folder}/data.pkl"))
                return _Plain(lambda key: archive.read(f"{folder}/data/{key}")).of(reader.load()), reader.names
        if _Unpickler(file).load() != LEGACY_MAGIC:
            raise ValueError("torch.save did not write it")
        for _ in ("version", "system"):
            _Unpickler(file).load()
        reader = _Unpickler(file)
        contents = reader.load()
        data = {
            key: file.read(int.from_bytes(file.read(8), "little") * reader.storages[key].dtype.itemsize)
            for key in _Unpickler(file).load()
        }
        return _Plain(data.pop).of(contents), reader.names


class _Plain:
    """Turns records into tensors and dictionaries."""

    def __init__(self, read: Callable[[str], bytes]) -> None:
        self._read = read
        self._storages: dict[str, Tensor] = {}
        self._done: dict[int, Any] = {}

    def of(self, value: Any) -> Any:
        if not isinstance(value, _Record | dict | list | tuple):
            return value
        if id(value) not in self._done:
            self._done[id(value)] = None  # which is what a reference to a parent becomes
            self._done[id(value)] = self._converted(value)
        return self._done[id(value)]

    def _converted(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self.of(each) for each in value]
        if isinstance(value, dict):
            return {key: self.of(each) for key, each in value.items()}
        if value.origin in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return self._tensor(*value.arguments[:4])
        if value.origin.startswith("_rebuild_parameter"):
            return self.of(value.arguments[0])
        if value.origin == "_rebuild_from_type_v2" and value.arguments[0].origin == "_rebuild_tensor_v2":
            return self._tensor(*value.arguments[2][:4])
        attributes = self.of(value.state) if isinstance(value.state, dict) else None
        if attributes and "_modules" in attributes:  # an nn.Module, which gives what its state_dict would
            parts = attributes["_parameters"] | attributes["_buffers"] | attributes["_modules"]
            return {name: part for name, part in parts.items() if part is not None}
        # Python 2 gave an OrderedDict its pairs as an argument.
        pairs = value.arguments[0] if value.origin == "OrderedDict" and value.arguments else ()
        entries = {key: self.of(each) for key, each in (*pairs, *value.entries.items())}
        return entries or attributes

    def _tensor(self, storage: _Storage | None, offset: int, shape: Any, strides: Any) -> Tensor | None:
        if storage is None:
            return None
        if storage.key not in self._storages:
            data = bytearray(self._read(storage.key))
            empty = torch.empty(0, dtype=storage.dtype)
            self._storages[storage.key] = torch.frombuffer(data, dtype=storage.dtype) if data else empty
        return self._storages[storage.key].as_strided(shape, strides, offset)
