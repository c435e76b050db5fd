"""The audit that callers get: its document, with the text and the page that show it."""

from base64 import b64encode
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from kiteray.report.audit_text import ISSUES, counted, in_a_list
from kiteray.results.audit import AuditData, Finding
from kiteray.text import sections, table

MOST_LISTED, MOST_ON_A_PAGE, MOST_OF_A_SET = 8, 200, 12
IN_SETS = ("near-copy", "conflicting-label")


class Section(NamedTuple):
    """The findings of one issue that are shown, in rows: a set of copies, or a single image."""

    issue: str
    total: int
    rows: list[list[Finding]]


class Audit(AuditData):
    """The result of `audit`. Print it for the first findings of each kind.

    Attributes:
        findings: A row for each finding, the most certain first, with `path`, `issue`, `label`, `suggested`, `score`,
            `group`, `split` and `detail`. One image may have several.
        target, images, model: How the target was read, the number of images that were looked at, and the model whose
            features were used.
        notes, format: What the audit could not check, and the document's version.
    """

    def __str__(self) -> str:
        return sections(
            [self.headline(), *self.notes],
            *map(_listed, by_issue(self, MOST_LISTED)),
            ["--output audit.html shows the pictures, and --output audit.csv has every row."] * bool(self.findings),
        )

    __repr__ = __str__

    def headline(self) -> str:
        """Count the findings in a sentence."""
        return f"Among {self.images:,} images, the audit found {in_a_list(self.counts)}."


def by_issue(audit: Audit, most_rows: int = MOST_ON_A_PAGE) -> Iterator[Section]:
    """Give the first findings of each issue that has any."""
    for issue in filter(audit.counts.__contains__, ISSUES):
        rows: dict[object, list[Finding]] = {}
        for number, finding in enumerate(own := [each for each in audit.findings if each.issue == issue]):
            rows.setdefault(finding.group if issue in IN_SETS else number, []).append(finding)
        yield Section(issue, len(own), list(rows.values())[:most_rows])


def audit_page(audit: Audit, thumbnails: Mapping[str, bytes]) -> str:
    """Render an audit as one self-contained page. `thumbnails` are JPEGs, by path."""
    from kiteray.report.templates import template

    return template("audit.html").render(
        audit=audit,
        sections=by_issue(audit),
        thumbnails={path: b64encode(data).decode() for path, data in thumbnails.items()},
        ISSUES=ISSUES,
        IN_SETS=IN_SETS,
        MOST_OF_A_SET=MOST_OF_A_SET,
        counted=counted,
    )


def _listed(section: Section) -> str:
    shown = sum(map(len, section.rows))
    heading = counted(section.issue, section.total) + ", the most certain first" * (shown < section.total)
    if section.issue in IN_SETS:
        return table([heading, "labelled"], ((_paths(row), _labels(row)) for row in section.rows), 2)
    findings = [finding for [finding] in section.rows]
    fields = [name for name in ("label", "suggested", "detail") if any(getattr(each, name) for each in findings)]
    cells = ([each.path, *(getattr(each, name) or "" for name in fields), f"{each.score:.2f}"] for each in findings)
    return table([heading, *fields, "score"], cells, 1 + len(fields))


def _paths(findings: list[Finding]) -> str:
    return ", ".join(each.path for each in findings[:3]) + f" and {len(findings) - 3:,} more" * (len(findings) > 3)


def _labels(findings: list[Finding]) -> str:
    return ", ".join(dict.fromkeys(each.label for each in findings if each.label))
