"""Writing predicted masks and boxes for a labelling tool to correct, and drawing them on their pictures."""

import json
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from kiteray.data.labels.dense.overlays import draw_objects
from kiteray.errors import InputError, unknown
from kiteray.inference.output_names import PLACES, YOLO_NAMES, UniqueStems, stem_of
from kiteray.inference.predictor import Picture, Predictor
from kiteray.progress import Observer
from kiteray.store.location import Location
from kiteray.tasks.base import Task
from kiteray.tasks.dense_labels import Size


def check_formats(formats: Collection[str], task: Task, output: object) -> None:
    """Refuse a format that the task lacks, and one whose files are there already and may have been corrected."""
    for name in formats:
        if name not in PLACES:
            raise unknown("format", name, PLACES)
        if name not in task.annotation_formats:
            raise InputError(f"{name} cannot be written for a winner whose task is {task.name}", "formats")
        if not isinstance(output, str | Path) or (Path(output).suffix and not Path(output).is_dir()):
            raise InputError(f"{name} is written into a folder; name a new one as the --output", "output")
        if name != "pictures" and (place := Path(output).expanduser() / PLACES[name]).exists():
            raise InputError(f"cannot write {place}: it is there already, and may hold corrections; name a new folder")


class AnnotationFiles:
    """Writes each picture's objects as they come. COCO's one file is written at the end."""

    def __init__(self, folder: Path, formats: Collection[str], predictor: Predictor, observer: Observer) -> None:
        self._places = {name: folder / PLACES[name] for name in formats}
        self._predictor, self._observer, self._stems = predictor, observer, UniqueStems()
        self._images: list[dict[str, Any]] = []
        self._objects: list[dict[str, Any]] = []

    def add(
        self, paths: Sequence[str], contents: Sequence[bytes], pictures: Sequence[Picture], place: int, prediction: Any
    ) -> Any:
        """Write the prediction for the picture at one place in a batch, and hand it back."""
        path, content, size = paths[place], contents[place], pictures[place].size
        assert size
        predictor, stem = self._predictor, self._stems.take(path)
        objects = predictor.task.coco_objects(prediction, predictor.classes)
        if "coco" in self._places:
            self._images.append({"id": len(self._images) + 1, "file_name": path, "width": size[0], "height": size[1]})
            self._objects += [each | {"image_id": len(self._images)} for each in objects]
        if "yolo" in self._places:
            if stem != stem_of(path):
                self._observer.warn(f"Another picture has the name of {path}, so its YOLO file is {stem}.txt.")
            self._write("yolo", f"{stem}.txt", "".join(_yolo_line(each, size) for each in objects).encode())
        if "pictures" in self._places:
            drawn = draw_objects(content, size, objects, predictor.classes, predictor.rendering)
            self._write("pictures", f"{stem}.jpg", drawn)
        return prediction

    def finish(self) -> list[str]:
        """Write what covers all the pictures, and list each format's file or folder."""
        classes: Sequence[str] = self._predictor.classes
        if "coco" in self._places:
            document = {
                "images": self._images,
                "annotations": [each | {"id": number, "iscrowd": 0} for number, each in enumerate(self._objects, 1)],
                "categories": [{"id": number, "name": name} for number, name in enumerate(classes, 1)],
            }
            Location.of(self._places["coco"]).write(json.dumps(document).encode())
        if "yolo" in self._places:
            names = "".join(f"{' '.join(name.split())}\n" for name in classes)
            Location.of(self._places["yolo"].with_name(YOLO_NAMES)).write(names.encode())
        return list(map(str, self._places.values()))

    def _write(self, format_name: str, name: str, content: bytes) -> None:
        self._places[format_name].mkdir(exist_ok=True)
        (self._places[format_name] / name).write_bytes(content)


def _yolo_line(found: dict[str, Any], size: Size) -> str:
    left, top, width, height = found["bbox"]
    pixels = left + width / 2, top + height / 2, width, height
    shares = (f"{value / side:.6f}" for value, side in zip(pixels, size * 2, strict=True))
    return f"{found['category_id'] - 1} {' '.join(shares)}\n"
