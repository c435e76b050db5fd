"""The words for how far a winner's confidence can be trusted, and for whether more labels would help."""

from kiteray.results.reliability import Acceptance, LearningCurve, Reliability, most_accepted
from kiteray.tasks.metrics import Metric
from kiteray.text import table

SHOWN_SHARES = (0.25, 0.5, 0.7, 0.8, 0.9, 1)
USUAL_PRECISIONS = (0.99, 0.95, 0.9, 0.8)
LEAST_PROMISED_SHARE = 0.5
LEAST_SAVING, LEAST_GAIN = 0.05, 0.005


def shown_acceptance(reliability: Reliability | None) -> list[Acceptance]:
    """Pick the rows that are nearest to a few round shares."""
    rows = reliability.acceptance if reliability else []
    nearest = (min(rows, key=lambda row: abs(row.share - share)) for share in SHOWN_SHARES if rows)
    return list({row.share: row for row in nearest}.values())


def acceptance_table(reliability: Reliability | None) -> str:
    rows = [
        (f"{row.share:.0%}", f"{row.confidence:.3f}", f"{row.precision:.1%}", f"{row.low:.1%}")
        for row in shown_acceptance(reliability)
    ]
    headings = ["accepted", "from a confidence of", "precision", "at least"]
    return f"If only its surest answers are accepted:\n{table(headings, rows, text_columns=0)}" if rows else ""


def acceptance_in_words(reliability: Reliability | None) -> str:
    """Give the highest of the usual precisions that can be promised for half of the answers, or else for any."""
    found = ((each, most_accepted(reliability.acceptance if reliability else [], each)) for each in USUAL_PRECISIONS)
    promised = [(precision, row.share) for precision, row in found if row]
    if not promised:
        return ""
    precision, share = next((each for each in promised if each[1] >= LEAST_PROMISED_SHARE), promised[-1])
    return f"With --min-precision {precision}, predict would accept about {share:.0%} of its answers."


def why_no_promise(acceptance: list[Acceptance], precision: float) -> str:
    """Say why a precision cannot be promised, and which can."""
    best = int(100 * max(row.low for row in acceptance)) / 100
    if any(row.precision >= precision and row.share >= SHOWN_SHARES[0] for row in acceptance):
        problem = f"the held-out images are too few to promise a precision of {precision:g}"
        return f"{problem}; the most that they can promise is {best:g}, so ask for that or label more images"
    return (
        f"even the surest quarter of its answers falls short of a precision of {precision:g}; it can promise {best:g}"
    )


def more_labels_in_words(curve: LearningCurve, error: float, metric: Metric, uses_all: bool) -> str:
    """Say what twice the labels might bring a winner with this error, if it goes on as its head has."""
    saving, span = curve.saving, f"from {curve.images[0]:,} to {curve.images[-1]:,} images"
    if saving < LEAST_SAVING:
        return f"More labels are unlikely to help much: a head's error hardly fell {span}."
    if saving * error < LEAST_GAIN:
        return "More labels have little left to gain on images like these."
    gain = f", which would be about {100 * saving * error:.1f} points for twice your labels" if metric.is_share else ""
    advice = "More labels would probably help" if uses_all else "With time for them, more labels should help"
    return f"{advice}: {span}, each doubling removed {saving:.0%} of a head's error{gain}."
