"""`kiteray cache`: showing and pruning cached features."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from kiteray.errors import InputError
from kiteray_cli import options
from kiteray_cli.options import option

app = typer.Typer(help="Show and prune cached features.", no_args_is_help=True)


@app.command()
def info(as_json: options.JsonOption = False) -> None:
    """Show where the cache is and what fills it."""
    from kiteray.store.cache import Cache
    from kiteray.text import byte_size, sections, table

    use = Cache().use()
    rows = [(model, byte_size(size)) for model, size in use.bytes_by_model.items()]
    text = sections(
        [f"{use.folder} holds {byte_size(use.bytes)} in {use.files:,} files."],
        table(["kind", "size"], [(kind, byte_size(size)) for kind, size in use.bytes_by_kind.items()])
        if use.files
        else "",
        table(["model", "features"], rows) if rows else "",
    )
    print(json.dumps(asdict(use), indent=2) if as_json else text)


@app.command()
def prune(
    older_than: Annotated[
        float | None, option("Remove what was written more than this many days ago.", metavar="DAYS", min=0)
    ] = None,
    max_gb: Annotated[
        float | None, option("Remove the oldest until the rest fits.", metavar="GB", min=0, max=1e9)
    ] = None,
    everything: Annotated[bool, option("Remove all of it.", "--all")] = False,
) -> None:
    """Remove cached features, scores and checkpoints. Stored runs and downloaded weights stay."""
    from kiteray.store.cache import Cache
    from kiteray.text import byte_size

    if [older_than is not None, max_gb is not None, everything].count(True) != 1:
        raise InputError("say what to remove with one of --older-than DAYS, --max-gb GB and --all")
    removed = Cache().prune((older_than or 0) * 86_400, int((max_gb or 0) * 1e9))
    print(f"Removed {removed.files:,} files, {byte_size(removed.bytes)}.")
