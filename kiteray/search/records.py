"""A search's history in the cache, from which a later run with the same images goes on."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, replace
from typing import Any

from kiteray.data.holdout import Part
from kiteray.keys import key_of
from kiteray.search.candidates import Candidate
from kiteray.search.history import History, Snapshot
from kiteray.store.cache import Cache
from kiteray.tasks.base import Metrics, Risk
from kiteray.training.recipes import Recipe


class TrialRecords:
    """Keeps one cache entry for each model, with the snapshots of all its heads and trials."""

    def __init__(
        self, cache: Cache, keys: Mapping[str, str], training: Part, validation: Part, machine: object
    ) -> None:
        """`keys` has each model's entry by its name."""
        self._cache, self._keys, self._training = cache, keys, training
        self._validation, self._machine = validation.key, key_of(machine)

    def restore(self, candidates: Collection[Candidate], most_images: float) -> tuple[History, list[Snapshot]]:
        """Give each candidate's longest record that has its checkpoint, and learnt from these training images alone.

        Of a trial that was validated on other images only the latest snapshot is given, and apart from the history.
        """
        longest, stored, wanted = (
            dict[Candidate, tuple[list[Snapshot], bool]](),
            self._cache.checkpoints.names(),
            {*candidates},
        )
        for model, key in self._keys.items():
            for record in sorted((self._cache.get(key) or {}).values(), key=self._preference):
                candidate = Candidate(model, record["size"], record["recipe"] and Recipe(**record["recipe"]))
                snapshots = [_snapshot(candidate, each) for each in record["snapshots"]]
                latest, (count, images) = snapshots[-1], record["training"]
                compares = record["validation"] == self._validation
                # A batch that was halved changes the result, and says nothing of another machine's memory.
                is_usable = not latest.halvings or record["machine"] == self._machine
                is_usable &= candidate in wanted and latest.checkpoint in stored
                is_usable &= latest.images < most_images if candidate.recipe else compares
                if is_usable and self._training.prefix(count).key == images:
                    longest[candidate] = snapshots, compares
        history = History({candidate: own for candidate, (own, compares) in longest.items() if compares})
        return history, [own[-1] for own, compares in longest.values() if not compares]

    def keep(self, snapshots: list[Snapshot]) -> None:
        """Store a candidate's snapshots, and delete the checkpoint of a trial's last but one."""
        latest, candidate = snapshots[-1], snapshots[-1].candidate
        key, stored = self._keys[candidate.model], self._cache.checkpoints.names()
        entry = {
            name: own
            for name, own in (self._cache.get(key) or {}).items()
            if own["snapshots"][-1]["checkpoint"] in stored
        }
        recipe, learnt_from = candidate.recipe and asdict(candidate.recipe), self._training.prefix(latest.images)
        # Named for its start too, so that a run which could not use a longer trial does not replace it.
        entry[key_of(candidate.size, recipe, snapshots[0].checkpoint, self._validation)] = {
            "size": candidate.size,
            "recipe": recipe,
            "training": [len(learnt_from), learnt_from.key],
            "validation": self._validation,
            "machine": self._machine,
            "snapshots": [
                {name: value for name, value in vars(each).items() if name != "candidate"} for each in snapshots
            ],
        }
        self._cache.put(key, entry)
        for replaced in snapshots[-2:-1]:
            if replaced.checkpoint and candidate.recipe:  # a trial may still be starting from a head
                self._cache.checkpoints.discard(replaced.checkpoint)

    def _preference(self, record: dict[str, Any]) -> tuple[int, bool]:
        return record["snapshots"][-1]["images"], record["validation"] == self._validation


def _snapshot(candidate: Candidate, saved: dict[str, Any]) -> Snapshot:
    read = Snapshot(candidate, **saved)
    return replace(read, metrics=Metrics(*read.metrics), risk=Risk(*read.risk), flips=tuple(read.flips))
