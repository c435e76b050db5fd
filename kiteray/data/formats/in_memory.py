"""Targets passed from Python: arrays, a DataFrame or a torch Dataset."""

import io
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image

from kiteray.data.formats.manifests import image_reader
from kiteray.data.images.decode import to_bytes_range
from kiteray.data.images.exposure import Levels, choose_range, exposure_warning, measure_levels
from kiteray.data.labels.sheets.columns import choose_image_column, list_table
from kiteray.data.labels.sheets.reader import file_entry
from kiteray.data.listing import Entry, Listing, Unreadable
from kiteray.errors import InputError, one_line
from kiteray.keys import digest
from kiteray.settings import PixelRange, TargetSettings
from kiteray.store.location import Location
from kiteray.tables import Table

MOST_DEVIATIONS = 5


def list_arrays(images: Any, labels: Any, groups: Any = None, *, settings: TargetSettings) -> Listing:
    if settings.image_column or settings.label_column or settings.group_column not in (None, "none"):
        raise InputError("this target has no columns; give groups as (images, labels, groups), or use a DataFrame")
    if not all(hasattr(part, "__len__") for part in (images, labels, () if groups is None else groups)):
        raise InputError("images, labels and groups must be lists or arrays")
    columns = {"label": labels} | ({} if groups is None else {"group": groups})
    for name, cells in columns.items():
        if len(cells) != len(images):
            raise InputError(f"there are {len(images)} images but {len(cells)} {name}s")
    table = Table("the arrays", {name: [_to_python(cell) for cell in cells] for name, cells in columns.items()})
    settings = settings.model_copy(update={"group_column": None if groups is None else "group"})
    images = list(images)
    listing = _list_rows(table, "image", images.__getitem__, images, settings)
    listing.labels_from = "the labels that were passed"
    return listing


def list_frame(frame: Any, settings: TargetSettings) -> Listing:
    filled = frame.astype(object).where(frame.notna(), None)
    table = Table("the DataFrame", {str(name): list(cells) for name, cells in filled.items()})
    column = choose_image_column(table, settings)
    images = table.columns.pop(column)
    table.columns = {name: [_to_python(cell) for cell in cells] for name, cells in table.columns.items()}
    return _list_rows(table, column, images.__getitem__, images, settings)


def list_dataset(dataset: Any, settings: TargetSettings) -> Listing:
    """List a data set of (image, label) pairs, or of mappings as Hugging Face gives them."""
    if not len(dataset):
        raise InputError("the data set is empty")
    whole, rows = dataset, list(range(len(dataset)))
    while hasattr(whole, "indices") and hasattr(whole, "dataset"):  # a Subset
        whole, rows = whole.dataset, [whole.indices[row] for row in rows]
    classes = None if getattr(whole, "target_transform", None) else getattr(whole, "classes", None)
    if hasattr(whole, "samples") and classes:
        # An ImageFolder: its files are read as they are, without the data set's transform.
        paths, numbers = zip(*(whole.samples[row] for row in rows), strict=True)
        return list_arrays(paths, [classes[number] for number in numbers], settings=settings)

    def row(index: int) -> dict[str, Any]:
        item = dataset[index]
        if isinstance(item, dict):
            return dict(item)
        if not isinstance(item, tuple | list) or len(item) < 2:
            raise InputError("each item of a data set must be an (image, label) pair or a mapping")
        label = _to_python(item[1])
        return {"image": item[0], "label": classes[label] if classes and isinstance(label, int) else label}

    first = row(0)
    column = choose_image_column(Table("the data set", {name: [cell] for name, cell in first.items()}), settings)
    table = Table("the data set", {name: [] for name in first if name != column})

    def images() -> Iterator[Any]:  # one pass fills the table, and no image is kept
        for cells in map(row, range(len(dataset))):
            for name, values in table.columns.items():
                values.append(_to_python(cells.get(name)))
            yield cells[column]

    return _list_rows(table, column, lambda index: row(index)[column], images(), settings)


def _list_rows(
    table: Table, column: str, image_at: Callable[[int], Any], images: Any, settings: TargetSettings
) -> Listing:
    levels: list[Levels] = []

    def entry(row: int, cell: Any) -> Entry:
        content = _content(cell)
        if content is None or isinstance(content, str | os.PathLike):
            return file_entry(content)
        if not isinstance(content, bytes | Image.Image) and (content := _to_array(content)).dtype != np.uint8:
            levels.append(measure_levels(content[..., :3] if content.ndim == 3 else content, _white(content)))
            if content.ndim == 3 and not settings.pixel_range and _seems_normalised(levels[-1]):
                raise _out_of_range(content)
        data = content if isinstance(content, bytes) else content.tobytes()
        return Entry(f"row {row}", None, row, content_key=digest(data))

    entries = [entry(row, cell) for row, cell in enumerate(images)]
    # Pillow cannot hold colours of over 8 bits, so arrays are scaled here, where all of them have been seen.
    pixel_range = settings.pixel_range or choose_range(levels)
    read_files = image_reader(Location.of("."), settings)

    def read(locators: Sequence[Any]) -> Iterator[tuple[Any, bytes | Unreadable]]:
        yield from read_files([locator for locator in locators if isinstance(locator, str)])
        for row in (locator for locator in locators if isinstance(locator, int)):
            yield row, encode(_content(image_at(row)), pixel_range, clips=True)

    listing = list_table(table, column, entries, read, settings)
    listing.pixel_range = pixel_range
    if warning := exposure_warning(levels, pixel_range):
        listing.warnings.append(warning)
    return listing


def _content(cell: Any) -> Any:
    return cell.get("bytes") or cell.get("path") if isinstance(cell, dict) else cell


def _to_python(cell: Any) -> Any:
    return cell.tolist() if hasattr(cell, "tolist") else cell


def encode(content: Any, pixel_range: PixelRange, clips: bool = False) -> bytes | Unreadable:
    """The bytes of a lossless image file that holds an array, a tensor or a PIL image.

    Without a `pixel_range`, values outside that of the array's type are refused, unless it `clips` them.
    """
    if isinstance(content, bytes):
        return content
    file = io.BytesIO()
    try:
        image = content if isinstance(content, Image.Image) else _to_image(_to_array(content), pixel_range, clips)
        lossless = "TIFF" if image.mode in ("CMYK", "F", "I", "YCbCr") else "PNG"
        image.save(file, lossless, compress_level=1, exif=image.getexif())
    except OSError as error:
        return Unreadable(one_line(error))
    return file.getvalue()


def _to_array(content: Any) -> np.ndarray:
    """Arrange an array or a tensor as H × W, or H × W × channels."""
    is_tensor = hasattr(content, "detach")
    array = np.asarray(content.detach().cpu() if is_tensor else content)
    if array.ndim == 3 and array.shape[0] <= 4 and (is_tensor or array.shape[2] > 4):
        array = np.moveaxis(array, 0, 2)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.dtype.kind not in "biuf" or not array.size or array.shape[2:] not in ((), (3,), (4,)) or array.ndim < 2:
        raise InputError(f"an image must be H × W, with 1, 3 or 4 channels, not {array.dtype} {array.shape}")
    return array


def _to_image(array: np.ndarray, pixel_range: PixelRange, clips: bool) -> Image.Image:
    if array.dtype == np.uint8:
        return Image.fromarray(array)
    white = _white(array)
    if not (pixel_range or clips) and (np.nanmin(array) < -0.01 * white or np.nanmax(array) > 1.01 * white):
        raise _out_of_range(array)
    scaled = to_bytes_range(array, pixel_range or (0, white))
    if array.shape[2:] == (4,):
        scaled[..., 3] = to_bytes_range(array[..., 3], (0, max(white, np.nanmax(array[..., 3]))))
    return Image.fromarray(scaled)


def _white(array: np.ndarray) -> float:
    return 65535.0 if array.dtype == np.uint16 else 255.0 if array.dtype.kind in "iu" else 1.0


def _seems_normalised(levels: Levels) -> bool:
    """Whether colours were centred for a network. One range cannot undo that, and files would not look the same."""
    return levels.white == 1 and -MOST_DEVIATIONS < levels.low < -0.1 and levels.high < MOST_DEVIATIONS


def _out_of_range(array: np.ndarray) -> InputError:
    return InputError(
        f"an image holds {np.nanmin(array):.4g} to {np.nanmax(array):.4g}, where {array.dtype} pixels run "
        f"from 0 to {_white(array):g}; leave out any normalisation, or give pixel_range=(black, white)"
    )
