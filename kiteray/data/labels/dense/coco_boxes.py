"""Telling what the numbers in a COCO file's `bbox` mean, since converters write more forms than COCO's own."""

import math
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import NamedTuple

from kiteray.data.labels.dense.geometry import Corners, are_radians, around, fits, rotated, shares
from kiteray.data.labels.dense.picture_listing import Remarks
from kiteray.errors import InputError
from kiteray.tasks.dense_labels import Size

NEARLY_ALL = 0.98
CONFIRMING = 0.8  # of the boxes
LEAST_OVERHANGING = 0.1  # of the boxes; fewer cast no doubt on COCO's own form
LEAST_DIFFERENT = 12  # fewer boxes may fit another form by chance
LEAST_NEAR_EDGES = 4
AREA_TOLERANCE = 0.02
OUTLINE_TOLERANCE = 0.02  # of the picture's side


class BoxForm(Enum):
    """A meaning of a box's four numbers."""

    COCO = "left, top, width and height"
    CORNERS = "left, top, right and bottom corners"
    CENTRE = "centre, width and height"

    def corners(self, numbers: Sequence[float]) -> Corners:
        x, y, third, fourth = numbers
        if self is BoxForm.CENTRE:
            return around(x, y, third, fourth)
        return (x, y, third, fourth) if self is BoxForm.CORNERS else (x, y, x + third, y + fourth)


# The values of Detectron2's BoxMode. The last has a fifth number, which is an angle in degrees.
MODES = {"0": BoxForm.CORNERS, "1": BoxForm.COCO, "2": BoxForm.CORNERS, "3": BoxForm.COCO, "4": BoxForm.CENTRE}


class WrittenBox(NamedTuple):
    """A `bbox` of four or five numbers, with what else its annotation says of it."""

    numbers: list[float]
    size: Size
    rotation: float = 0
    """In degrees, as CVAT gives it."""
    area: float | None = None
    outline: Corners | None = None
    """The extent of the object's outline, in shares of the picture."""
    stated: BoxForm | None = None


class BoxReader:
    """Reads the boxes of one file, all in the form that the file shows."""

    def __init__(self, path: str, boxes: Sequence[WrittenBox], usual: BoxForm, remarks: Remarks) -> None:
        """`usual` is the form of the data set's other files, which holds where this one's boxes fit it."""
        self._path, self._remarks = path, remarks
        self._are_shares = bool(boxes) and all(abs(value) < 2 for box in boxes for value in box.numbers[:4])
        if self._are_shares:
            remarks.notes.append(f"The boxes in {path} were read as shares of their pictures, and not as pixels.")
        fifths = {box.numbers[4] for box in boxes if len(box.numbers) > 4 and not box.stated}
        self._degrees_per_unit = 0.0
        if not all(0 <= value <= 1 for value in fifths):
            are = "radians" if are_radians(fifths) else "degrees"
            self._degrees_per_unit = math.degrees(1) if are == "radians" else 1
            remarks.warnings.append(f"The fifth number of each bbox in {path} was read as a rotation in {are}.")
        elif any(fifths):
            remarks.warnings.append(
                f"The fifth number of each bbox in {path} was taken for a confidence, and not for a rotation."
            )
        unstated = [box for box in boxes if not box.stated]
        self.form = (self._confirmed_form(unstated) or self._fitting_form(unstated, usual)) if unstated else usual

    def corners(self, box: WrittenBox) -> Corners:
        """The upright box, in shares of the picture."""
        if self.degrees(box) and box.outline:
            return box.outline
        return self._corners(box, box.stated or self.form)

    def degrees(self, box: WrittenBox) -> float:
        return box.rotation or sum(box.numbers[4:]) * (1 if box.stated else self._degrees_per_unit)

    def _unrotated(self, box: WrittenBox, form: BoxForm) -> Corners:
        return form.corners(box.numbers[:4] if self._are_shares else shares(box.numbers[:4], box.size))

    def _corners(self, box: WrittenBox, form: BoxForm) -> Corners:
        return rotated(self._unrotated(box, form), self.degrees(box), box.size)

    def _confirmed_form(self, boxes: Sequence[WrittenBox]) -> BoxForm | None:
        """The form that the objects' outlines or areas bear out. An area cannot tell a centre from a corner."""
        outlined = {form: sum(self._has_outline(box, form) for box in boxes) for form in BoxForm}
        form, witness = max(BoxForm, key=outlined.__getitem__), "outlines"
        if outlined[form] < CONFIRMING * len(boxes):
            form, witness = BoxForm.CORNERS, "areas"
            agreeing = sum(self._has_area(box, form) for box in boxes)
            if agreeing < CONFIRMING * len(boxes) or agreeing <= sum(
                self._has_area(box, BoxForm.COCO) for box in boxes
            ):
                return None
        if form is not BoxForm.COCO:
            self._remarks.notes.append(f"Each bbox in {self._path} was read as {form.value}, as the {witness} confirm.")
        return form

    def _has_outline(self, box: WrittenBox, form: BoxForm) -> bool:
        return box.outline is not None and math.dist(self._corners(box, form), box.outline) < OUTLINE_TOLERANCE

    def _has_area(self, box: WrittenBox, form: BoxForm) -> bool:
        if not box.area:
            return False
        left, top, right, bottom = self._unrotated(box, form)
        width, height = (right - left) * box.size[0], (bottom - top) * box.size[1]
        # In pixels, in pixels with both corners counted, or as a share of the picture.
        areas = width * height, (width + 1) * (height + 1), (right - left) * (bottom - top)
        return any(math.isclose(area, box.area, rel_tol=AREA_TOLERANCE) for area in areas)

    def _fitting_form(self, boxes: Sequence[WrittenBox], usual: BoxForm) -> BoxForm:
        """The form in which the boxes lie inside their pictures."""
        inside = {form: sum(fits(self._corners(box, form)) for box in boxes) / len(boxes) for form in BoxForm}
        fitting = [form for form in BoxForm if inside[form] >= NEARLY_ALL]
        are_many = len({tuple(box.numbers[:4]) for box in boxes}) >= LEAST_DIFFERENT
        has_sizes = sum(self._has_area(box, BoxForm.COCO) for box in boxes) >= CONFIRMING * len(boxes)
        # A converter may multiply two corners for the area, so an area rules them out only where the boxes are few.
        if has_sizes and BoxForm.CORNERS in fitting and (not are_many or BoxForm.COCO in fitting):
            fitting.remove(BoxForm.CORNERS)
        if usual is not BoxForm.COCO and usual in fitting:
            return usual
        # COCO has neither shares nor angles, so for those its form is no likelier than another.
        is_standard = not (self._are_shares or self._degrees_per_unit)
        misfit = f"{1 - inside[BoxForm.COCO]:.0%} of the boxes overhang their pictures as {BoxForm.COCO.value}"
        if is_standard and BoxForm.CORNERS not in fitting and self._are_centres(boxes, inside):
            fitting = [BoxForm.CENTRE]
        elif fitting in ([], [BoxForm.COCO]) or (is_standard and inside[BoxForm.COCO] > 1 - LEAST_OVERHANGING):
            return BoxForm.COCO
        elif is_standard and fitting == [BoxForm.CENTRE]:
            self._remarks.warnings.append(f"In {self._path}, {misfit}. They would fit as {BoxForm.CENTRE.value}.")
            return BoxForm.COCO
        if len(fitting) == 1 and (are_many or not is_standard or fitting == [BoxForm.CENTRE]):
            self._remarks.warnings.append(f"Each bbox in {self._path} was read as {fitting[0].value}, since {misfit}.")
            return fitting[0]
        what = "rotated boxes" if self._degrees_per_unit else "normalised boxes" if self._are_shares else "boxes"
        raise InputError(
            f"The {what} in {self._path} fit their pictures as {', or as '.join(form.value for form in fitting)}, "
            f"and nothing shows what they are. Give each annotation a bbox_mode: 1 for COCO's {BoxForm.COCO.value}, "
            "0 for corners, or 4 for a centre, a size and any rotation in degrees."
        )

    def _are_centres(self, boxes: Sequence[WrittenBox], inside: Mapping[BoxForm, float]) -> bool:
        """Whether the boxes overhang at the right and the bottom, and stop half a box short of the other two edges."""
        starts = {(axis, box.numbers[axis], box.numbers[axis + 2]) for box in boxes for axis in (0, 1)}
        near = len({(axis, start) for axis, start, side in starts if start < side})
        too_near = sum(start < side / 2 - 1 for _, start, side in starts)
        as_coco, as_centres = (round((1 - inside[form]) * len(boxes)) for form in (BoxForm.COCO, BoxForm.CENTRE))
        are_enough = near >= LEAST_NEAR_EDGES and as_coco > 1 and near + as_coco >= 2 * LEAST_NEAR_EDGES
        return are_enough and max(too_near, as_centres) <= (1 - NEARLY_ALL) * min(near, as_coco)
