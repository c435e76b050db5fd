import pytest

import kiteray
from kiteray.tables import parse_table, read_table


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("labels.csv", b"path,label\n\xff,cat\n", "UnicodeDecodeError"),
        ("labels.csv", b'path,label\n"a.png,cat\n', "Error"),
        ("labels.parquet", b"not Parquet", "ArrowInvalid"),
    ],
)
def test_a_damaged_table_keeps_the_librarys_error_as_its_cause(name, data, cause):
    with pytest.raises(kiteray.InputError, match=name) as raised:
        parse_table(name, data)
    assert type(raised.value.__cause__).__name__ == cause


def test_a_missing_table_keeps_its_cause(tmp_path):
    with pytest.raises(kiteray.InputError, match="does not exist") as raised:
        read_table(tmp_path / "absent.csv")
    assert isinstance(raised.value.__cause__, FileNotFoundError)
