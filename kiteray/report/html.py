"""A ranking as one self-contained page."""

from html import escape
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kiteray.ranking import Ranking

PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>kiteray: {source}</title>
<body style="font-family: sans-serif; max-width: 50rem; margin: 2rem auto; padding: 0 1rem">
<h1>{source}</h1>
<p>{headline}; run {run_id}.</p>
<pre style="overflow-x: auto">{text}</pre>
"""


def ranking_page(ranking: "Ranking") -> str:
    target = ranking.target
    parts = {"source": target.source, "headline": target.headline(), "run_id": ranking.run_id, "text": str(ranking)}
    return PAGE.format_map({name: escape(text) for name, text in parts.items()})
