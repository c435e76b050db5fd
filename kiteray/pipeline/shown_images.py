"""The test images that a report shows, with the winner's predictions or heat maps drawn over them."""

import numpy as np

from kiteray.data.holdout import Part
from kiteray.data.images.preprocessing import Geometry
from kiteray.data.images.resizing import pixel_batch
from kiteray.data.labels.dense.overlays import draw_heat, draw_label, draw_prediction
from kiteray.results.diagnostics import ShownImage, stored_diagnostics
from kiteray.results.verification import VerificationData
from kiteray.settings import Rendering
from kiteray.tasks.dense_labels import DenseLabel

SHOWN_IMAGES = 6


def store_shown_images(
    verification: VerificationData,
    test: Part,
    places: dict[int, np.ndarray | None],
    geometry: Geometry,
    rendering: Rendering,
) -> None:
    """Draw some of the test images, which `places` gives by their rows, and keep them with the run's other pictures."""
    if not (diagnostics := stored_diagnostics(verification.run_id)):
        return
    images, shown = list(test.entries.items()), []
    for row, own in places.items():
        (image, entry), prediction = images[row], verification.predictions[row]
        data, path = test.files[image], prediction.path
        if isinstance(entry.label, DenseLabel):
            plain = draw_label(path, data, entry.label, rendering)
            answered = draw_prediction(path, data, entry.label, prediction.predicted, own, rendering)
        else:
            [pixels] = pixel_batch([data], geometry, rendering)
            plain, answered = draw_heat(path, pixels), None if own is None else draw_heat(path, pixels, own)
        shown.append(ShownImage(row=row, plain=plain, answered=answered))
    diagnostics.model_copy(update={"shown": shown, "shown_for": verification.key}).save()
