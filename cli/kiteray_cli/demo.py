"""`kiteray demo`: a run that needs no data."""

from kiteray_cli import options
from kiteray_cli.rank import present
from kiteray_cli.terminal import check_ranking_output


def demo(as_json: options.JsonOption = False, output: options.RankingOutputOption = None) -> None:
    """Choose among three real models on scikit-learn's digits, and train the best."""
    from kiteray.api.demo import demo as run_demo

    check_ranking_output(output)
    present(run_demo, as_json, output)
