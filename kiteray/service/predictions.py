"""The deployment that labels images with runs' winners. It is a process apart, so that no run's driver holds it up."""

import asyncio
from collections import OrderedDict
from typing import TYPE_CHECKING, Any, NamedTuple

from kiteray.execution.ray.patches import keep_replica_on_the_node_address  # isort: skip
from ray import serve

from kiteray.batches import batched
from kiteray.data.listing import Unreadable
from kiteray.errors import KiterayError

if TYPE_CHECKING:
    from kiteray.inference.predictor import Picture, Predictor

MOST_LOADED = 4
MOST_REQUESTS_IN_A_BATCH, MOST_IMAGES_IN_A_PASS = 16, 32
MOST_WAITING = 64


class Question(NamedTuple):
    """One request's images, by their names, and the winner that is to label them."""

    file: str
    images: list[tuple[str, bytes]]
    min_precision: float | None


class Labelled(NamedTuple):
    """The rows that `kiteray predict` would write for one request, and its images that cannot be read."""

    rows: list[dict[str, Any]]
    skipped: list[tuple[str, str]]


@serve.deployment(name="predictions", max_ongoing_requests=MOST_WAITING, ray_actor_options={"num_cpus": 0})
class Labeller:
    """Keeps the latest winners loaded, and passes the images of requests that wait together through one at once."""

    def __init__(self) -> None:
        keep_replica_on_the_node_address()
        self._loaded: OrderedDict[str, Predictor] = OrderedDict()

    # It waits for no one: a batch is whatever has come while the last was worked on.
    @serve.batch(max_batch_size=MOST_REQUESTS_IN_A_BATCH, batch_wait_timeout_s=0)
    async def label(self, questions: list[Question]) -> list[Labelled | KiterayError]:
        return await asyncio.to_thread(self._label, questions)

    def _label(self, questions: list[Question]) -> list[Labelled | KiterayError]:
        alike: dict[tuple[str, float | None], list[int]] = {}
        for number, question in enumerate(questions):
            alike.setdefault((question.file, question.min_precision), []).append(number)
        answers: dict[int, Labelled | KiterayError] = {}
        for (file, precision), numbers in alike.items():
            try:
                found = _label_together(self._predictor(file), precision, [questions[each] for each in numbers])
                answers |= zip(numbers, found, strict=True)
            except KiterayError as error:
                answers |= dict.fromkeys(numbers, error)
        return [answers[number] for number in range(len(questions))]

    def _predictor(self, file: str) -> "Predictor":
        from kiteray.inference.predictor import load_predictor

        if file not in self._loaded:  # a winner in the store is named for its content, so it never changes
            self._loaded[file] = load_predictor(file)
            if len(self._loaded) > MOST_LOADED:
                self._loaded.popitem(last=False)
        self._loaded.move_to_end(file)
        return self._loaded[file]


def _label_together(predictor: "Predictor", precision: float | None, questions: list[Question]) -> list[Labelled]:
    import pyarrow as pa

    least = None if precision is None else predictor.least_confidence(precision)
    answers, pictures = [Labelled([], []) for _ in questions], list[tuple[Labelled, str, "Picture"]]()
    for answer, question in zip(answers, questions, strict=True):
        for name, content in question.images:
            try:
                pictures.append((answer, name, predictor.picture(content)))
            except Unreadable as error:
                answer.skipped.append((name, str(error)))
    for batch in batched(pictures, MOST_IMAGES_IN_A_PASS):
        places = list(map(str, range(len(batch))))  # names may repeat
        columns = predictor.columns(places, [picture for *_, picture in batch], lambda *_: None, least)
        for row in pa.record_batch(columns).to_pylist():
            answer, name, _ = batch[int(row["path"])]
            answer.rows.append(row | {"path": name})
    return answers
