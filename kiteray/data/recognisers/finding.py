"""Choosing how to read a folder or an archive: as the user says, or by the one reading that its files support."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from kiteray.data.decode import unread_format
from kiteray.data.layout import list_by_last_folder
from kiteray.data.listing import Entry, Listing, readable_name
from kiteray.data.recognisers import (
    annotations,
    class_folders,
    image_folder,
    label_sheets,
    mask_images,
    named_files,
    web_dataset,
)
from kiteray.data.recognisers.reading import Evidence, Reading, command, refusal
from kiteray.data.sheet_sets import SheetSet, sheet_sets
from kiteray.data.sheets import unpack
from kiteray.data.survey import Survey
from kiteray.errors import InputError, abbreviate

Recogniser = Callable[[Survey, Sequence[SheetSet]], Iterable[Reading]]

FROM_FILES: tuple[Recogniser, ...] = (image_folder.recognise, label_sheets.recognise, web_dataset.recognise)
FROM_LAYOUT: tuple[Recogniser, ...] = (
    annotations.recognise,
    mask_images.recognise,
    class_folders.recognise,
    named_files.recognise,
)
BY_OPTION: dict[str, Callable[[Survey, Sequence[SheetSet]], Listing]] = {
    "folders": class_folders.read,
    "last-folder": lambda survey, _: list_by_last_folder(survey.tree),
    "names": named_files.read,
    "webdataset": web_dataset.read,
}


def list_survey(survey: Survey, given: tuple[str, bytes] | None) -> Listing:
    """List a surveyed target. `given` is the path and the content of the sheet that `--labels` names."""
    unread = Counter(filter(None, map(unread_format, survey.tree.others)))
    kinds = abbreviate(f"{count:,} {kind} files" for kind, count in unread.items())
    if not survey.tree.images and unread:
        raise InputError(f"{survey.source} holds {kinds}, which are not read; convert them to PNG or JPEG")
    if not survey.tree.images:
        raise InputError(f"{survey.source} holds no images")
    sets = sheet_sets(survey.sheets, survey.settings)
    if given:
        listing = _list_given(survey, sets, *given)
    elif survey.settings.labels_from:
        listing = BY_OPTION[survey.settings.labels_from](survey, sets)
    else:
        listing = _list_found(survey, sets)
    listing.left_out += survey.left_out + ([f"{kinds}, which are not read"] if unread else [])
    return listing


def _list_given(survey: Survey, sets: Sequence[SheetSet], path: str, data: bytes) -> Listing:
    """List by one sheet. A training split's sheet in the target brings those of the other splits with it."""
    sheet = survey.read_sheet(path, unpack(path, data))
    if not any(sheet.matches):
        example = sheet.table.texts(sheet.image_column)[0]
        raise InputError(
            f"{sheet.table.name} names none of the images in {survey.source}: its column {sheet.image_column} starts "
            f"with {example!r}, and the images with {survey.tree.images[0]!r}; see --image-column",
            "labels",
        )
    companions = [
        other
        for each in sets
        if each.first.path == path and each.first.table == sheet.table and sheet.split == "train"
        for other in each.sheets
        if other.split in ("val", "test")
    ]
    return label_sheets.read(SheetSet([sheet, *companions], survey.settings), survey, sets)


def _list_found(survey: Survey, sets: Sequence[SheetSet]) -> Listing:
    settings = survey.settings
    found = [reading for recognise in FROM_FILES for reading in recognise(survey, sets)]
    if not (found and settings.needs_table):
        found += (reading for recognise in FROM_LAYOUT for reading in recognise(survey, sets))
    if settings.names_columns and not any("--labels" in each.options or each.is_stated for each in found):
        for each in sets[:1]:
            return label_sheets.read(each, survey, sets)  # its error says which column is lacking
        raise InputError(f"{survey.source} has no table, so it has no columns; give one with --labels")

    is_stated = any(reading.is_stated for reading in found)
    rivals = [each for each in found if each.evidence > Evidence.OFFER and not (is_stated and each.dense_task)]
    best = [each for each in rivals if each.evidence == max(rival.evidence for rival in rivals)]
    if len(best) == 1 and best[0].list:
        try:
            listing = best[0].list()
        except InputError:
            if settings.needs_labels:
                raise
        else:
            _mention_unused(listing, [each for each in found if each is not best[0]], best[0])
            return listing
    if not settings.needs_labels:
        return Listing([Entry(readable_name(path), None, path) for path in survey.tree.images], survey.tree.read)
    if not found and survey.classes:
        return survey.by_folders  # it has one class, which is said when its images are counted
    raise _refusal(survey, best, found)


def _mention_unused(listing: Listing, unused: Sequence[Reading], used: Reading) -> None:
    for each in unused:
        if each.dense_task:
            listing.notes.append(f"Not used, since {each.dense_task} sets are not read: {each.saw}.")
        elif each.evidence > Evidence.OFFER and each.options != used.options:
            said = listing.notes if used.is_stated else listing.warnings
            how = f" To use that, pass {shlex.join(each.options)}" if each.options else ""
            said.append(f"Not used: {each.saw}.{how}")


def _refusal(survey: Survey, best: Sequence[Reading], found: Sequence[Reading]) -> InputError:
    def choices(readings: Iterable[Reading]) -> list[tuple[str, str]]:
        return [
            (
                f"the classes of the {each.saw} as tags" if each.dense_task else each.saw + (column and f", {column}"),
                command(survey.source, *each.options, *more),
            )
            for each in readings
            if each.options
            for column, more in each.variants or [("", ())]
        ]

    if dense := [each for each in best if each.dense_task]:
        tasks = " and ".join(sorted({str(each.dense_task) for each in dense}))
        offers = choices(each for each in found if each.evidence > Evidence.OFFER)
        return refusal(
            f"{survey.source} is a {tasks} data set: it has {'; '.join(each.saw for each in dense)}. "
            f"kiteray ranks on labels of whole images, and does not read {tasks} sets"
            + (". Such labels are here too:" if offers else "; give such labels with --labels FILE."),
            offers,
        )
    if unusable := [each for each in best if not each.options and not each.list]:
        offers = choices(found)
        return refusal(
            f"{survey.source} has {unusable[0].saw}. Write the images' names or their folders' in the sheet"
            + (", or choose:" if offers else "."),
            offers,
        )
    if best:
        ways = choices(best)
        return refusal(f"{survey.source} can be read in {len(ways)} ways; add the options of one.", ways)
    folders = sorted(folder for folder in survey.tree.images_by_folder if folder)
    stored = f" (they lie in {abbreviate(folders, 3)})" if folders else ""
    other = [path for path in survey.tree.others if path.lower().endswith((".mat", ".xls", ".pkl", ".ods"))]
    unread = f" {abbreviate(other, 3)} cannot be read; save the labels as CSV." if other else ""
    if survey.sheets:
        unread += f" Images are named, but not sorted into classes, in {abbreviate(s.path for s in survey.sheets)}."
    return refusal(
        f"{survey.source} has images but no folders of classes{stored}, and no sheet that labels them.{unread} "
        f"Sort them into folders, or give --labels FILE{'. Or choose:' if found else '.'}",
        choices(found),
    )
