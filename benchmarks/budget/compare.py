"""Give `select` and the plain script the same time on each target, one after the other, and add them to results.csv.

Each side gets the training split as a folder, and is judged on the test split, which it never sees. Nothing else may
run meanwhile. Cases that the file has are skipped, so an interrupted comparison goes on. Without sides, this prints the
table. For AutoGluon, AUTOGLUON_PYTHON names the Python of its environment.

python benchmarks/budget/compare.py TARGETS_FOLDER [select|plain-PIXELS|autogluon]... [--target NAME]...
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import torch

import kiteray

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent))
from gpu_load import gpu_load  # noqa: E402

RESULTS, CASE = HERE / "results.csv", ["minutes", "target", "side", "machine"]
TUNED_ON = ["blood_pbc", "cifar10", "cifar100", "clothing", "dtd10", "gtsrb", "omniglot"]
HELD_BACK = ["flowers17", "neu_steel"]


def machine() -> str:
    """Results are comparable only on one kind of machine."""
    if torch.cuda.is_available():
        return torch.cuda.get_device_name()
    has = torch.cpu.get_capabilities().get
    arithmetic = "bf16" if has("avx512_bf16") else "fp32" if has("avx512_f") else "fp32 without AVX-512"
    return f"{os.cpu_count()} cores, {arithmetic}"


def write_folders(table: Path, folder: Path) -> None:
    for number, row in enumerate(pd.read_parquet(table).itertuples()):
        # The files keep their names, as a user's do, since those can tell which images belong together.
        file = folder / row.split / str(row.label).replace("/", "-") / Path(row.image["path"]).name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.with_stem(f"{file.stem}-{number}" if file.exists() else file.stem).write_bytes(row.image["bytes"])


def run(command: list, **environment: str) -> tuple[bytes, dict]:
    """Give a side's output, with its seconds and how busy it kept any GPU."""
    with gpu_load() as load:
        started = time.monotonic()
        output = subprocess.check_output(command, env=os.environ | environment)
        taken = time.monotonic() - started
    return output, {"seconds": taken} | ({"gpu_busy": sum(load) / len(load)} if load else {})


def run_select(folder: Path, seconds: float) -> dict:
    command = [
        sys.executable,
        "-m",
        "kiteray_cli",
        "select",
        "-t",
        folder / "train",
        "--budget",
        f"{seconds}s",
        "--json",
    ]
    output, measured = run(command, KITERAY_HOME=str(folder / "home"))
    trained = json.loads(output)["verification"]
    winner, paths = trained["results"][0], sorted((folder / "test").glob("*/*"))
    predicted = kiteray.load_classifier(trained["saved"]).predict(paths)
    how = (
        f"{winner['recipe']} on {winner['trained_share']:.0%}, {winner['epochs']:.1f} epochs"
        if winner["recipe"]
        else "head"
    )
    return {
        "accuracy": 100
        * sum(path.parent.name == label for path, label in zip(paths, predicted, strict=True))
        / len(paths),
        **measured,
        "choice": f"{winner['model']} at {winner['resolution']} px, {how}",
        "claimed": 100 * winner["test_accuracy"]["value"],
    }


def run_side(side: str, folder: Path, seconds: float) -> dict:
    if side == "select":
        return run_select(folder, seconds)
    arguments = [folder / "train", folder / "test", str(seconds)]
    if side == "autogluon":
        command = [os.environ["AUTOGLUON_PYTHON"], HERE / "autogluon_side.py", *arguments]
    else:
        command = [sys.executable, HERE / "plain.py", *arguments, side.removeprefix("plain-")]
    output, measured = run(command)
    return measured | json.loads(output.splitlines()[-1])  # its own seconds leave out the test


def read() -> pd.DataFrame:
    return pd.read_csv(RESULTS) if RESULTS.exists() else pd.DataFrame(columns=CASE)


def print_tables() -> None:
    for (minutes, where), own in read().groupby(["minutes", "machine"]):
        table = own.pivot(index="side", columns="target", values="accuracy")
        table = table[[each for each in (*TUNED_ON, *HELD_BACK) if each in table]]
        print(f"| {minutes:g} minutes, {where} | {' | '.join(table)} |\n|---|{'--:|' * len(table.columns)}")
        for side, row in table.iterrows():
            print(f"| {side} | {' | '.join('' if pd.isna(value) else f'{value:.1f}' for value in row)} |")
        print()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sides", nargs="*")
    parser.add_argument("--target", action="append")
    parser.add_argument("--minutes", type=float, default=6)
    given = parser.parse_args()
    for target in given.target or [*TUNED_ON, *HELD_BACK]:
        for side in given.sides:
            case = dict(zip(CASE, (given.minutes, target, side, machine()), strict=True))
            if not (read()[CASE] == pd.Series(case)).all(axis=1).any():
                with tempfile.TemporaryDirectory() as scratch:
                    write_folders(given.folder / f"{target}.parquet", Path(scratch))
                    row = case | run_side(side, Path(scratch), 60 * given.minutes)
                pd.DataFrame([*read().to_dict("records"), row]).round(2).to_csv(RESULTS, index=False)
                print(row, flush=True)
    print_tables()
