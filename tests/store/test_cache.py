import os
import time

import numpy as np
import pytest

from kiteray.store.cache import Cache

ROWS = np.arange(12, dtype=np.float32).reshape(3, 4)


def table():
    return Cache().features("key", "timm:model", "features")


def test_rows_added_by_separate_runs_are_all_found():
    first, second = table(), table()
    first.add(["a", "b"], ROWS[:2])
    second.add(["b", "c"], ROWS[1:])
    found = table().get("abcd")
    assert (np.stack([found[image] for image in "abc"]) == ROWS).all() and "d" not in found


def test_no_damaged_byte_gives_a_wrong_row(home):
    table().add(list("abc"), ROWS)
    [path] = home.rglob("*.arrow")
    sound = path.read_bytes()
    flipped = [sound[:at] + bytes([sound[at] ^ 0x55]) + sound[at + 1 :] for at in range(len(sound))]
    for damaged in [b"", sound[:-20], *flipped]:
        path.write_bytes(damaged)
        assert table().get("abc") == {}


def test_a_file_that_is_pruned_during_a_run_is_only_a_miss():
    held = table()
    held.add(list("abc"), ROWS)
    Cache().prune()
    assert held.get("abc") == {}


@pytest.mark.parametrize(
    "damage", [lambda data: data.replace(b"0.25", b"0.75"), lambda data: data[:9], lambda data: b"[]"]
)
def test_a_damaged_entry_is_a_miss(home, damage):
    Cache().put("key", {"value": 0.25})
    assert Cache().get("key") == {"value": 0.25}
    [path] = home.rglob("key.json")
    path.write_bytes(damage(path.read_bytes()))
    assert Cache().get("key") is None


@pytest.mark.parametrize("by", ["age", "size"])
def test_pruning_takes_the_oldest_first(home, by):
    table().add(["old"], ROWS[:1])
    [old] = home.rglob("*.arrow")
    os.utime(old, (time.time() - 5000,) * 2)
    table().add(["new"], ROWS[1:2])
    size = old.stat().st_size
    assert Cache().use().bytes_by_model == {"timm:model": 2 * size}
    removed = Cache().prune(older_than_seconds=1000) if by == "age" else Cache().prune(keep_bytes=size)
    assert (removed.files, list(table().get(["old", "new"]))) == (1, ["new"])
