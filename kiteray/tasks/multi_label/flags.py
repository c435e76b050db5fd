"""Reading columns of flags as yes, no or unknown, by the convention that their sheet follows."""

from collections import Counter

from kiteray.tables import FLAGS, MINUS_ONE, UNKNOWN_FLAGS, Table

ZERO = frozenset(text for text, flag in FLAGS.items() if not flag and text not in MINUS_ONE)
USUAL = 10  # times as many cells


def read_flags(table: Table) -> dict[str, list[bool | None]]:
    """Each column's flags, with None for those that are unknown.

    An empty cell is unknown where its column writes its noes out, and is otherwise a no.
    """
    texts = {column: table.flag_texts(column) for column in table.columns}
    meanings = _meanings(Counter(text for own in texts.values() for text in own))
    files = table.files or [table.name] * table.rows  # a test sheet may be filled in more fully than the training one
    used = {column: set(zip(files, own, strict=True)) for column, own in texts.items()}
    with_noes = {column: {file for file, text in own if meanings.get(text) is False} for column, own in used.items()}
    flags = {}
    for column, own in texts.items():
        filled = {file for file, text in used[column] if text}
        explicit = with_noes[column] | (set().union(*with_noes.values()) - filled)
        flags[column] = [
            meanings[text] if text else None if file in explicit else False
            for file, text in zip(files, own, strict=True)
        ]
    return flags


def marks_uncertainty(table: Table) -> bool:
    """Whether columns of flags have a mark for uncertain findings, as CheXpert's have."""
    counts = Counter(text for column in table.columns for text in table.flag_texts(column))
    meanings = _meanings(counts)
    return any(meanings[text] is None for text in counts if text)


def unknown_note(table: Table) -> str | None:
    """Say how many flags are unknown, and how they are written."""
    unknown = Counter(
        text or "empty"
        for column, flags in read_flags(table).items()
        for text, flag in zip(table.texts(column), flags, strict=True)
        if flag is None
    )
    if not unknown:
        return None
    return (
        f"{unknown.total():,} of the {table.rows * len(table.columns):,} flags are unknown "
        f"({', '.join(text for text, _ in unknown.most_common(4))}), and count in neither the loss nor the metric."
    )


def _meanings(counts: Counter[str]) -> dict[str, bool | None]:
    """What each text means in a sheet that uses them so often. Of 0, −1 and an empty cell, one is the no."""
    zeros, minus_ones, empty = (sum(counts[text] for text in texts) for texts in (ZERO, MINUS_ONE, [""]))
    meanings: dict[str, bool | None] = {**FLAGS, **dict.fromkeys(UNKNOWN_FLAGS)}
    if not zeros and minus_ones >= empty:  # CelebA
        return meanings
    if not empty and minus_ones > max(USUAL * zeros, counts.total() / 2):  # Pascal VOC, where 0 is a difficult object
        return meanings | dict.fromkeys(ZERO)
    return meanings | dict.fromkeys(MINUS_ONE)
