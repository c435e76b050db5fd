"""Saying which bands and pages of a file are dropped, or taken for transparency."""

from contextlib import suppress

import numpy as np

from kiteray.data.images.decode import load_upright, open_image, tiff_bands
from kiteray.global_state import ignoring_warnings

MOST_ALPHA_CHECKS = 32


class BandWarnings:
    """Collects one warning of each kind. It reads the files themselves, so cached statistics hide nothing."""

    def __init__(self) -> None:
        self._warnings: dict[str, str] = {}
        self._alpha_checks = 0

    def warnings(self) -> list[str]:
        return list(self._warnings.values())

    def check(self, path: str, data: bytes) -> None:
        """Look at the header of a file that decodes, and at the alpha band of the first few that have one."""
        if data.startswith(b"\xff\xd8"):  # a JPEG has no alpha, and any further frames are previews
            return
        with suppress(Exception), ignoring_warnings("PIL"):  # a damaged later page raises nearly anything
            file = open_image(data)
            stored, used = tiff_bands(data) or 0, len(file.mode.rstrip("X")) if file.mode[0] in "RC" else 0
            if stored > (used := used or len(file.getbands())):
                self._warnings.setdefault(
                    "bands",
                    f"Bands are dropped: {path} has {stored}, and only the first {used} are used. "
                    "To use others, save them as RGB images.",
                )
            if "pages" not in self._warnings and getattr(file, "is_animated", False):
                pages = getattr(file, "n_frames", 2)
                self._warnings["pages"] = (
                    f"Pages are dropped: {path} has {pages} pages or frames, and only the first is used. "
                    "If they are channels, save each stack as one RGB image."
                )
            if "A" in file.getbands() and file.mode != "LAB" and self._alpha_checks < MOST_ALPHA_CHECKS:
                self._alpha_checks += 1
                load_upright(file)
                alpha = np.asarray(file.getchannel("A"))
                # A cut-out is clear or opaque nearly everywhere, and a measurement is neither.
                if np.mean((alpha > 0) & (alpha < 255)) > 0.5 or (stored and alpha.min() < 255):
                    self._warnings.setdefault(
                        "alpha",
                        f"The last band of images such as {path} is taken for alpha, so they are blended with the "
                        "background. If it is a measurement, such as near-infrared, save the images without it.",
                    )
