"""The smallest and the fastest of the models that cannot be told from the best."""

from collections.abc import Callable, Sequence

from kiteray.results.ranking import Alternatives, Row

LEAST_GAIN = 1.1  # a smaller saving is not worth a sentence, and a timing cannot show it


def trade_off(tied: Sequence[Row], rows: Sequence[Row]) -> Alternatives:
    """Choose among `tied`, which has the best first. `rows` has all of the run's."""
    best, time = tied[0], _time_of(tied, rows)
    smallest, fastest = (
        min(tied, key=lambda row: row.parameters),
        min(tied, key=lambda row: (time(row), row.parameters)),
    )
    smallest = smallest if best.parameters >= LEAST_GAIN * smallest.parameters else best
    is_a_copy = (fastest.parameters, fastest.gflops) == (best.parameters, best.gflops)  # so its lead is noise
    fastest = fastest if time(best) >= LEAST_GAIN * time(fastest) and not is_a_copy else best
    return Alternatives(tied, smallest, fastest, time(best) / time(fastest))


def _time_of(tied: Sequence[Row], rows: Sequence[Row]) -> Callable[[Row], float]:
    """Choose the best measure of time that all the tied models have. A cut counts as its whole network."""
    whole = [row for row in rows if not row.layer]
    measures = (
        {row.model: row.latency_ms for row in rows if row.latency_ms},
        {row.model: 1 / row.images_per_second for row in whole if row.images_per_second},
        {row.model: row.gflops for row in whole if row.gflops},
    )
    times = next((each for each in measures if all(row.model in each for row in tied)), {})
    return lambda row: times.get(row.model, 1)
