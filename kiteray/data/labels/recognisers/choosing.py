"""Choosing how to read a folder or an archive: as the user says, or by the one reading that its files support."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from kiteray.data.images.decode import unread_format
from kiteray.data.labels.dense_formats import dense_format
from kiteray.data.labels.folder_tree import list_by_last_folder
from kiteray.data.labels.recognisers import (
    annotations,
    class_folders,
    image_folder,
    label_sheets,
    mask_images,
    named_files,
    web_dataset,
)
from kiteray.data.labels.recognisers.reading import Evidence, Reading, command, refusal
from kiteray.data.labels.recognisers.sheet_sets import SheetSet, add_listed_splits, sheet_sets
from kiteray.data.labels.recognisers.unread_files import UnreadFiles, find_unread_files
from kiteray.data.labels.recognisers.unused_lists import unused_list_warnings
from kiteray.data.labels.sheets.reader import unpack
from kiteray.data.labels.survey import Survey
from kiteray.data.listing import Entry, Listing, readable_name
from kiteray.errors import InputError, abbreviate
from kiteray.tasks import CLASSIFICATION, SEGMENTATION

DENSE_FORMATS = (
    "Masks are read from images, boxes from Pascal VOC files, and both from COCO, YOLO, LabelMe and CVAT files."
)
YOLO_FORMAT = "For x.jpg, YOLO has x.txt, with lines of `class x y width height` in shares of the picture."
BY_LAYOUT = (class_folders.OPTIONS, named_files.OPTIONS)
MASKS_PREFERRED = 1.2  # where about as many pictures have masks as boxes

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
        has_json = any(path.lower().endswith(".json") for path in survey.tree.others)
        raise InputError(f"{survey.source} holds no images" + "; those inside JSON files are not read" * has_json)
    sets = sheet_sets(survey.sheets, survey.settings)
    if survey.settings.dense_task and not survey.settings.labels_from:
        listing = _list_dense_task(survey, sets, given)
    elif given:
        listing = _list_given(survey, sets, *given)
    elif survey.settings.labels_from:
        listing = BY_OPTION[survey.settings.labels_from](survey, sets)
    else:
        listing = _list_found(survey, sets)
    if listing.task.reads_maps:
        add_listed_splits(listing, sets)
    listing.warnings += list(unused_list_warnings(survey, sets, listing))
    if survey.masks and not listing.task.reads_maps:
        masks = [path for found in survey.masks for path in found.paths]
        listing.left_out.append(f"{len(masks):,} masks, such as {masks[0]}")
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


def _list_dense_task(survey: Survey, sets: Sequence[SheetSet], given: tuple[str, bytes] | None) -> Listing:
    """List by the masks or the boxes that `--task` asks for."""
    task = survey.settings.dense_task
    if given:
        if not (kind := dense_format(*given)) or kind.name != "COCO":
            raise InputError(f"for {task}, --labels takes a COCO file, and {given[0]} is not one", "labels")
        return annotations.list_coco(survey, dict([given]))
    found = [each for recognise in FROM_FILES + FROM_LAYOUT for each in recognise(survey, sets) if each.dense_task]
    if task == SEGMENTATION.name and not found:
        found = mask_images.search(survey)
    # Polygons and boxes come in the same files, so either may serve.
    for reading in sorted(found, key=lambda each: (each.dense_task != task, -each.pictures)):
        if reading.list and (listing := reading.list()).task.name == task:
            return listing
    saw = f"has {'; '.join(each.saw for each in found)}" if found else "has no masks or boxes that could be found"
    unread = "" if found else _unread_sentences(find_unread_files(survey, {}))
    advice = unread if DENSE_FORMATS in unread else f"{unread} {DENSE_FORMATS}"
    raise InputError(f"{survey.source} {saw}, so it cannot be read for {task}.{advice}", "task")


def _list_found(survey: Survey, sets: Sequence[SheetSet]) -> Listing:
    settings = survey.settings
    found = [reading for recognise in FROM_FILES for reading in recognise(survey, sets)]
    if not (found and settings.needs_table):
        found += (reading for recognise in FROM_LAYOUT for reading in recognise(survey, sets))
    if settings.names_columns and not any("--labels" in each.options or each.is_stated for each in found):
        for each in sets[:1]:
            return label_sheets.read(each, survey, sets)  # its error says which column is lacking
        raise InputError(f"{survey.source} has no table, so it has no columns; give one with --labels")

    takes_dense = settings.needs_labels and not settings.task
    if takes_dense and not any(each.evidence > Evidence.OFFER for each in found):
        found += mask_images.search(survey)
    rivals = [each for each in found if each.evidence > Evidence.OFFER]
    dense = [each for each in rivals if takes_dense and each.dense_task and each.list]
    dense.sort(key=lambda each: -each.pictures * (MASKS_PREFERRED if each.dense_task == SEGMENTATION.name else 1))
    if any(each.is_stated or (settings.task and not each.dense_task) for each in rivals):
        rivals = [each for each in rivals if not each.dense_task]
    best = [each for each in rivals if each.evidence == max(rival.evidence for rival in rivals)]
    if any(each in best for each in dense):
        tried = [each for each in dense if each in best][:1]
    else:  # a sheet beside masks or boxes may turn out only to list the files, or to give one class
        tried = [each for each in best if len(best) == 1 and not each.dense_task]
        tried += [each for each in dense if each.evidence >= Evidence.PLAIN][:1]
    for reading in tried:
        try:
            listing = reading.list() if reading.list else None
        except InputError:
            if settings.needs_labels and reading is tried[-1]:
                raise
        else:
            if listing and (reading is tried[-1] or _has_something_to_learn(listing)):
                _mention_unused(listing, [each for each in found if each is not reading], reading)
                if settings.needs_labels and survey.tree.others:
                    _check_unread_files(survey, listing, reading, found)
                return listing
    if not settings.needs_labels:
        return Listing([Entry(readable_name(path), None, path) for path in survey.tree.images], survey.tree.read)
    if not found and survey.classes and not any(each.are_labels for each in find_unread_files(survey, {})):
        return survey.by_folders  # it has one class, which is said when its images are counted
    raise _refusal(survey, best, found)


def _has_something_to_learn(listing: Listing) -> bool:
    """Whether two classes have several pictures each, where the task has classes."""
    counts = Counter(listing.task.stratum(entry.label) for entry in listing.entries if entry.label is not None)
    return None in counts or sum(count > 1 for count in counts.values()) > 1


def _check_unread_files(survey: Survey, listing: Listing, used: Reading, found: Sequence[Reading]) -> None:
    """Name the files that may hold labels and are not read. Folders and names are no stand-in for such labels."""
    labels = {entry.locator: str(entry.label) for entry in listing.entries if entry.label and not used.dense_task}
    unread = find_unread_files(survey, labels)
    if used.options in BY_LAYOUT and (likely := [each for each in unread if each.are_labels]):
        offers = [each for each in found if each.options and each.options[0] == "--labels-from"]
        raise refusal(
            f"{survey.source} seems to have labels that cannot be used, so its {used.options[1]} were not taken for "
            f"the classes.{_unread_sentences(likely)} Mend the labels, give others with --labels FILE, or choose:",
            [(each.saw, command(survey.source, *each.options)) for each in offers],
        )
    for each in unread:
        is_in_use = used.options == web_dataset.OPTIONS and each.suffix in (".cls", ".json")
        if not is_in_use and not any(each.saw in said for said in listing.warnings):
            (listing.warnings if each.are_labels else listing.notes).append(f"Not used: {each.saw}.")


def _unread_sentences(unread: Sequence[UnreadFiles]) -> str:
    """Sentences that name some files, and the forms that would be read in their place."""
    suffixes = {each.suffix for each in unread} - {""}
    sentences = [f"It has {abbreviate((each.saw for each in unread), 3)}."] if unread else []
    sentences += [YOLO_FORMAT] * (".txt" in suffixes) + [DENSE_FORMATS] * bool(suffixes)
    return "".join(f" {each}" for each in sentences)


def _mention_unused(listing: Listing, unused: Sequence[Reading], used: Reading) -> None:
    for each in unused:
        if each.dense_task:
            is_open = each.list and each.dense_task != listing.task.name
            listing.notes.append(
                f"Not used: {each.saw}." + (f" To use that, pass --task {each.dense_task}" if is_open else "")
            )
        elif used.dense_task:
            if each.options and each.evidence >= Evidence.PLAIN:
                options = ("--task", CLASSIFICATION.name) if each.options == class_folders.OPTIONS else each.options
                listing.notes.append(f"Not used: {each.saw}. To use that, pass {shlex.join(options)}")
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
        advice = "Leave out --task to use them." if any(each.list for each in dense) else DENSE_FORMATS
        return refusal(
            f"{survey.source} is a {tasks} data set: it has {'; '.join(each.saw for each in dense)}. {advice} "
            + ("Labels of whole images are here too:" if offers else "Give labels of whole images with --labels FILE."),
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
    unread = _unread_sentences(find_unread_files(survey, {}))
    if survey.sheets:
        unread += f" Images are named, but not sorted into classes, in {abbreviate(s.path for s in survey.sheets)}."
    return refusal(
        f"{survey.source} has images but no folders of classes{stored}, and no sheet that labels them.{unread} "
        f"Sort them into folders, or give --labels FILE{'. Or choose:' if found else '.'}",
        choices(found),
    )
