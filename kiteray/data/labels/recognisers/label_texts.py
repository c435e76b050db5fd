"""Telling from a file's name or text whether it holds labels, where its form is not known."""

import re
from collections.abc import Mapping, Sequence

from kiteray.data.labels.sheets.reader import same_classes
from kiteray.data.sources.folder_names import words_in

LABEL_WORD = re.compile(r"\w*labels?|ann(os?|ots?|otations?)?|gt|(ground)?truth|b?box(es)?")
CLASS_LIST_WORDS = frozenset({"encoder", "binarizer", "map", "names"})
LABEL_FIELD = re.compile(
    r"""(?<![a-z])(label|class|categor|defect|diagnos|annotation|object|b(ounding)?.?box|box|polygon|points|region|"""
    r"""shapes|segment|contour|[xy].?m(in|ax))\w*["']?(\s*[:=>/]|[,;\t]| \w+=|$)""",
    re.I | re.M,
)
LABEL_VALUE = re.compile(r"""(?:"(?:label|class|category|cls)\w*": *"?|<object>\s*<name>)([^"<,}\n]+)""")
NUMBER = re.compile(r"(?<![\w.:/-])-?\d+(?:\.\d+)?(?:e[-+]?\d+)?(?![\w.:/])")
SENTENCE = re.compile(r"""[^{\[<"]*?([^\W\d_]+,? ){4}""")
LINES_TRIED = 40
MOST_WORDS = 3  # in a class's name


def speaks_of_labels(path: str, apart_from: str = "") -> bool:
    """Whether a path has a word such as `gt` that the other path lacks. A `label_encoder` only lists the classes."""
    words = set(words_in(path)) - set(words_in(apart_from))
    return any(map(LABEL_WORD.fullmatch, words)) and words.isdisjoint(CLASS_LIST_WORDS)


def is_prose(text: str) -> bool:
    lines = _first_lines(text)
    return 2 * sum(bool(SENTENCE.match(line)) for line in lines) > len(lines)


def hold_labels(texts: Sequence[str]) -> bool:
    """Whether most texts have a label's fields, rows of numbers, or a mere name. Captions and camera data have none."""
    repeat = len(set(texts)) < len(texts)

    def holds_label(text: str) -> bool:
        lines = _first_lines(text)
        is_name = repeat and len(text.split()) <= MOST_WORDS and not re.search("[:={<]", text)
        rows = sum(len(NUMBER.findall(line)) > len(re.findall(r"[^\W\d]+", NUMBER.sub("", line))) for line in lines)
        return is_name or 2 * rows >= len(lines) > 0 or (bool(LABEL_FIELD.search(text)) and not is_prose(text))

    return 2 * sum(map(holds_label, texts)) > len(texts)


def repeat_classes(texts: Mapping[str, str], classes: Mapping[str, str]) -> bool:
    """Whether each file's label, or else its whole text, starts with its image's class or is a code for that."""
    values = {path: found[1] if (found := LABEL_VALUE.search(text)) else text for path, text in texts.items()}
    if len(set(classes.values())) > 1 and len(set(values.values())) < len(values) and same_classes(values, classes):
        return True
    return bool(texts) and all(re.match(rf"{re.escape(classes[path])}([\s,;]|$)", own) for path, own in values.items())


def _first_lines(text: str) -> list[str]:
    return [line[:999] for line in text.replace("\0", "").splitlines() if line.strip()][:LINES_TRIED]
