"""What a finished selection prints: the winner, its tested result, what limited it, and the next commands."""

from kiteray.report.next_steps import Step, after_training, labelling, steps_text
from kiteray.report.ranking_text import left_out
from kiteray.report.reliability_text import acceptance_in_words
from kiteray.report.search_text import layers_in_words
from kiteray.report.target_text import unused_in_words
from kiteray.results.ranking import RankingData
from kiteray.results.verification import VerificationData
from kiteray.text import sections


def summary_text(run: RankingData, trained: VerificationData) -> str:
    winner = trained.results[0]
    layers = "whole, with its own head" if winner.recipe == "whole" else layers_in_words(winner.trained_share)
    how = f"fine-tuned ({layers})" if winner.recipe else "given a head alone"
    saved = "The refitted model is" if trained.is_refitted else "It is"
    training = (
        f"The winner was {how} at {winner.resolution} px, on {trained.learnt_from:,} images, and tested on "
        f"{trained.images['test']:,} others. {saved} saved as {trained.saved}"
    )
    details = Step("For the scores, the other models and each class", f"kiteray runs show {run.run_id}")
    unused = [unused_in_words(run.target.left_out)] if run.target.left_out else []
    return sections(
        [trained.verdict],
        filter(None, [training, *unused, *trained.notes, acceptance_in_words(trained.reliability)]),
        *left_out([*run.failed, *trained.failed], run.excluded),
        steps_text([*labelling(trained), *after_training(trained), details]),
    )
