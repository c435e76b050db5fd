"""The result of `audit`."""

from collections import Counter
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel

from kiteray.results.target import TargetSummary

if TYPE_CHECKING:
    import pandas as pd

Issue = Literal[
    "unreadable", "unusable-label", "copy-across-splits", "conflicting-label", "doubtful-label", "near-copy", "outlier"
]


class Finding(BaseModel):
    """One thing that seems wrong with one image."""

    path: str
    issue: Issue
    label: str | None = None
    suggested: str | None = None
    """The label that the other images speak for."""
    score: float
    """How certain the finding is, from 0 to 1."""
    group: int | None = None
    """The number of the image's set of copies."""
    split: str | None = None
    detail: str | None = None
    """Why a file or a label cannot be used, or the image in another split that this one copies."""


class AuditData(BaseModel):
    """The document that `audit --json` prints."""

    format: int = 1
    target: TargetSummary
    model: str | None
    """The model whose features were used. Masks and boxes need none."""
    images: int
    findings: list[Finding]
    """The most certain first."""
    notes: list[str]

    @property
    def counts(self) -> dict[str, int]:
        """The number of findings of each issue."""
        return dict(Counter(finding.issue for finding in self.findings))

    def to_pandas(self) -> "pd.DataFrame":
        """Make a table with one row for each finding."""
        import pandas as pd

        rows = [finding.model_dump() for finding in self.findings]
        return pd.DataFrame(rows, columns=list(Finding.model_fields)).astype({"group": "Int64"})
