"""Exporting to the library that a network comes from, with a description and the code that loads it."""

import json
from pathlib import Path

from kiteray.errors import InputError
from kiteray.inference.export.trained import NoPlainForm, TrainedModel, Written, write_json
from kiteray.store.location import PARTIAL_SUFFIX

MANIFEST = "kiteray.json"


def write(model: TrainedModel, folder: Path) -> Written:
    model.head_as_layer()  # any other head is refused before the library is asked
    folder.mkdir()
    written = _write_model(model, folder)
    (folder / "load.py").write_bytes(written.script)
    (folder / "README.md").write_text(_model_card(model, written), encoding="utf-8")
    names = sorted(path.name for path in folder.iterdir())
    write_json(folder / MANIFEST, model.metadata() | {"library": written.library, "files": names})
    return written


def earlier_export(folder: Path) -> list[Path]:
    """List the files that an export into `folder` replaces. Refuse a folder that holds files, but no export."""
    present = [each for each in folder.iterdir() if each.suffix != PARTIAL_SUFFIX] if folder.is_dir() else []
    try:
        listed = [MANIFEST, *json.loads((folder / MANIFEST).read_bytes())["files"]] if present else []
    except (OSError, ValueError, LookupError, TypeError):
        raise InputError(f"cannot write {folder}: it holds files that are no export; name a new folder") from None
    return [path for path in present if path.name in listed]


def _write_model(model: TrainedModel, folder: Path) -> Written:
    library = type(model.backbone.net).__module__.partition(".")[0]
    if library == "timm":
        from kiteray.inference.export import timm_folder

        return timm_folder.write(model, folder)
    if library == "torchvision":
        from kiteray.inference.export import torchvision_folder

        return torchvision_folder.write(model, folder)
    if library == "transformers":
        from kiteray.inference.export import transformers_folder

        return transformers_folder.write(model, folder)
    raise NoPlainForm("its network is not one of timm, transformers or torchvision")


def _model_card(model: TrainedModel, written: Written) -> str:
    """Write the README, whose header is the one that the Hugging Face Hub reads."""
    licence = f"license: {json.dumps(model.licence)}\n" if model.licence else ""
    return f"""\
---
{licence}library_name: {written.library}
---

This model was fine-tuned by kiteray, and runs with {written.library} alone. `{MANIFEST}` has its task, the names of its
outputs, its preprocessing, and the licence of the weights that it started from. From this folder:

```python
from PIL import Image

from load import load

transform, model = load(".")
outputs = model(transform(Image.open("image.jpg").convert("RGB"))[None])
```
"""
