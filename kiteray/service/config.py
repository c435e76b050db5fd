"""The service's settings, which its operator chooses."""

import hashlib
import os
from typing import Annotated, Any, Literal, Self

from pyarrow import fs
from pydantic import Field

from kiteray.errors import InputError
from kiteray.models.catalogue.zoos import ZOOS, choose_models
from kiteray.settings import LEAST_BUDGET, Checked, Duration, Names, PathText
from kiteray.store.location import Location

PositiveCount = Annotated[int, Field(ge=1)]


class ServiceConfig(Checked):
    """The options of `kiteray serve`, and the arguments of a Serve configuration."""

    data_root: PathText | None = None
    """The folder that targets lie under. Without one, only uploads are taken."""
    models: Names = ()
    zoo: Names = ()
    """`models` and `zoo` make up the allow-list, which by default is every built-in zoo."""
    max_queue: PositiveCount = 32
    max_upload_mb: PositiveCount = 2000
    max_work: PositiveCount = 1_000_000
    """The most passes of a 224 px image through a network that one request may need."""
    max_budget: Annotated[Duration, Field(ge=LEAST_BUDGET)] = 4 * 3600
    """The longest budget of a selection."""
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    actors: PositiveCount | None = None

    def resolved(self) -> Self:
        """Check the settings, and return them with the allow-list spelt out and the data root absolute."""
        allowed = choose_models(self.models or None, self.zoo or (() if self.models else list(ZOOS)))
        if own := [source.name for source in allowed if source.path]:
            raise InputError(f"{own[0]} is code or a file path, which the service never loads")
        root = None if self.data_root is None else Location.of(self.data_root)
        if root and root.info().type != fs.FileType.Directory:
            raise InputError(f"the data root {self.data_root} is not a folder")
        changes: dict[str, Any] = {"models": tuple(source.name for source in allowed), "zoo": ()}
        return self.model_copy(update=changes | {"data_root": root and str(root)})


def token_digest(token: str | None = None) -> str | None:
    """Hash `token`, or KITERAY_TOKEN. Ray shows its arguments to others, so it is handed only this digest."""
    if token is None and not (token := os.environ.get("KITERAY_TOKEN", "").strip()).isascii():
        raise InputError("KITERAY_TOKEN must be ASCII, since it travels in a header")
    return hashlib.sha256(token.encode()).hexdigest() if token else None
