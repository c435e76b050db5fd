"""A search's history in the cache, from which a later run with the same images goes on."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, replace
from typing import Any

from kiteray.data.holdout import Holdout
from kiteray.keys import key_of
from kiteray.search.candidates import Candidate
from kiteray.search.history import History, Snapshot
from kiteray.store.cache import Cache
from kiteray.tasks.base import Metrics, Risk
from kiteray.training.recipes import Recipe


class TrialRecords:
    """Keeps one cache entry for each model, with all of its candidates' snapshots."""

    def __init__(self, cache: Cache, keys: Mapping[str, str], holdout: Holdout, machine: object) -> None:
        """`keys` has each model's entry by its name."""
        self._cache, self._keys, self._holdout, self._machine = cache, keys, holdout, key_of(machine)

    def restore(self, candidates: Collection[Candidate], most_images: float) -> History:
        """Give the candidates whose checkpoints remain, and which learnt from none but these training images."""
        history, stored, wanted = History(), self._cache.checkpoints.names(), set(candidates)
        for model, key in self._keys.items():
            for record in (self._cache.get(key) or {}).values():
                candidate = Candidate(model, record["size"], record["recipe"] and Recipe(**record["recipe"]))
                snapshots = [_snapshot(candidate, each) for each in record["snapshots"]]
                latest, (count, images) = snapshots[-1], record["training"]
                # A batch that was halved changes the result, and says nothing of another machine's memory.
                is_usable = not latest.halvings or record["machine"] == self._machine
                is_usable &= candidate in wanted and latest.checkpoint in stored
                is_usable &= not candidate.recipe or latest.images < most_images
                if is_usable and self._holdout.training.prefix(count).key == images:
                    history.snapshots[candidate] = snapshots
        return history

    def keep(self, snapshots: list[Snapshot]) -> None:
        """Store a candidate's snapshots, and delete the checkpoint that its latest one replaces."""
        latest, candidate = snapshots[-1], snapshots[-1].candidate
        recipe, key = candidate.recipe and asdict(candidate.recipe), self._keys[candidate.model]
        entry, name = self._cache.get(key) or {}, key_of(candidate.size, recipe)
        replaced = entry[name]["snapshots"][-1]["checkpoint"] if name in entry else None
        learnt_from = self._holdout.training.prefix(latest.images)
        entry[name] = {
            "size": candidate.size,
            "recipe": recipe,
            "training": [len(learnt_from), learnt_from.key],
            "machine": self._machine,
            "snapshots": [
                {name: value for name, value in vars(each).items() if name != "candidate"} for each in snapshots
            ],
        }
        self._cache.put(key, entry)
        if replaced and replaced != latest.checkpoint and candidate.recipe:  # a trial may still be starting from a head
            self._cache.checkpoints.discard(replaced)


def _snapshot(candidate: Candidate, saved: dict[str, Any]) -> Snapshot:
    return replace(Snapshot(candidate, **saved), metrics=Metrics(*saved["metrics"]), risk=Risk(*saved["risk"]))
