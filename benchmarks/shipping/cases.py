"""The targets of these benchmarks, and the CSV files that hold their results."""

from pathlib import Path

import pandas as pd

HERE = Path(__file__).parent
TARGETS = ("blood_pbc", "cifar10", "cifar100", "clothing", "dtd10", "flowers17", "gtsrb", "neu_steel", "omniglot")
MOBILENET = "timm:mobilenetv3_small_100.lamb_in1k"


def split(folder: Path, target: str, name: str) -> pd.DataFrame:
    rows = pd.read_parquet(folder / f"{target}.parquet")
    return rows.loc[rows.split == name, ["image", "label"]].astype({"label": str})


def as_files(rows: pd.DataFrame, folder: Path) -> list[Path]:
    folder.mkdir()
    files = [folder / f"{number:05}{Path(image['path']).suffix}" for number, image in enumerate(rows.image)]
    for file, image in zip(files, rows.image, strict=True):
        file.write_bytes(image["bytes"])
    return files


def read(name: str) -> pd.DataFrame:
    return pd.read_csv(HERE / name) if (HERE / name).exists() else pd.DataFrame()


def is_done(name: str, case: dict) -> bool:
    return any(case.items() <= row.items() for row in read(name).to_dict("records"))


def append(name: str, row: dict) -> None:
    pd.DataFrame([*read(name).to_dict("records"), row]).round(3).to_csv(HERE / name, index=False)
    print(row, flush=True)
