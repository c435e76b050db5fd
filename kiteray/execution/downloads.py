"""Saying which weights a run will download, before it does."""

from kiteray.execution.engine import Engine
from kiteray.models.catalogue.names import ModelSource
from kiteray.models.info import ModelInfo
from kiteray.progress import Observer
from kiteray.text import byte_size


def announce_downloads(sizes: dict[str, int], observer: Observer) -> None:
    listed = ", ".join(
        f"{name} ({byte_size(size) if size else 'size unknown'})" for name, size in list(sizes.items())[:8]
    )
    rest = f" and {len(sizes) - 8:,} more; {byte_size(sum(sizes.values()))} in all" if len(sizes) > 8 else ""
    observer.plan("Download", listed + rest or "nothing")


async def open_model(engine: Engine, source: ModelSource, observer: Observer) -> ModelInfo:
    observer.plan("Model", source.name)
    size = await engine.download_bytes(source)
    announce_downloads({} if size is None else {source.name: size}, observer)
    return await engine.info(source)
