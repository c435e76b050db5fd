"""Sheets that compete with folders, with the files' names or with their own columns for the labels."""

import gzip
import io
import shlex
import zipfile

import pytest

import kiteray
from downloads import FOUR_EACH, files, rows, write

HALVES = {"a": 6, "b": 6}


def halves(header, pattern):
    """A sheet in which @ is `a` for the first six images and `b` for the others."""
    return rows(header, pattern.replace("@", "a"), range(6)) + rows("", pattern.replace("@", "b"), range(6, 12))


def offered(target, match):
    """What each command in the refusal of a target reads."""
    with pytest.raises(kiteray.InputError, match=match) as raised:
        kiteray.inspect(target)
    found = []
    for line in str(raised.value).splitlines():
        if line.strip().startswith("kiteray "):
            words = shlex.split(line)[2:]
            keywords = {}
            for flag, value in zip(words[::2], words[1::2], strict=True):
                keywords.setdefault(flag[2:].replace("-", "_"), []).append(value)
            found.append(kiteray.inspect(**{key: own if own[1:] else own[0] for key, own in keywords.items()}))
    return found


@pytest.mark.parametrize(
    ("name", "column"), [("train.csv", "cell"), ("data.csv", "patient_id"), ("metadata.csv", "StudyID")]
)
def test_a_column_that_repeats_the_folders_does_not_hide_the_labels(tmp_path, name, column):
    sheet = halves(f"file_name,{column},scanner,age,cancer", "10{k}/x{n}.jpg,10{k},1,{n},@")
    assert HALVES in [each.classes for each in offered(write(tmp_path, files("10{k}/x{n}.jpg"), {name: sheet}), name)]


def test_a_sheet_that_repeats_the_folders_and_gives_sizes_is_harmless(tmp_path):
    sheet = halves("file,animal,width,format", "x{n}.jpg,{kind},1{n},@")
    found = kiteray.inspect(write(tmp_path, files("{kind}/x{n}.jpg"), {"train.csv": sheet}))
    assert (found.classes, found.warnings) == (FOUR_EACH, [])
