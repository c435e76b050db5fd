import re
from pathlib import Path

from samples import kiteray_command

PAGE = (Path(__file__).parents[2] / "docs/scores.md").read_text(encoding="utf-8")


def test_the_manual_lists_the_scores_as_the_command_does():
    assert kiteray_command("scores").stdout in PAGE, "paste the output of `kiteray scores` into docs/scores.md"


def test_the_example_on_arrays_runs(capsys):
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1])
    assert capsys.readouterr().out.endswith("(10, 64)\n")
