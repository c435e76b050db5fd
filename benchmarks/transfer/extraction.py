"""Features straight from kiteray's engine, so that many variants can be scored without paying for intervals."""

import numpy as np

from kiteray.execution.engine import Engine
from kiteray.execution.session import IN_PROCESS, Session
from kiteray.keys import seed_of
from kiteray.models.catalogue.names import parse_name
from kiteray.models.info import FEATURES, ModelInfo, Network, Twin
from kiteray.progress import Observer
from kiteray.settings import RankSettings

TWINS = RankSettings().twins


class Extraction:
    def __init__(self, session: Session, resolution: int) -> None:
        settings = RankSettings(resolution=resolution, squash=False, address=IN_PROCESS)
        self._run, self._engine = session.run, Engine(session, settings, Observer())

    def info(self, model: str) -> ModelInfo:
        return self._run(self._engine.info(parse_name(model)))

    def features(self, model: str, files: dict[str, bytes], output: str = FEATURES, twin: Twin | None = None):
        return self.outputs(model, files, [output], twin)[output]

    def outputs(self, model: str, files: dict[str, bytes], outputs: list[str], twin: Twin | None = None):
        return self._run(self._engine.features(parse_name(model), Network(self.info(model), twin), outputs, files))

    def twins(self, model: str, files: dict[str, bytes], seed: int, init: str = "he-normal") -> np.ndarray:
        """The mean features of the twins that `rank` would draw."""
        twins = (Twin(init, seed_of("twin", seed, index)) for index in range(TWINS))
        return np.mean([self.features(model, files, twin=twin) for twin in twins], axis=0, dtype=np.float64)
