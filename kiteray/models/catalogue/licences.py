"""Whether a declared licence allows commercial use."""

import re

# Prefixes of the identifiers that model cards use. Some of these have conditions, such as sharing changes.
COMMERCIAL = (
    *("apache", "mit", "bsd", "0bsd", "isc", "zlib", "unlicense", "cc0", "cc-by", "afl", "artistic", "bsl"),
    *("mpl", "epl", "eupl", "gpl", "lgpl", "agpl", "cdla", "odc-by", "pddl"),
)
NON_COMMERCIAL = re.compile(r"\bnc\b|non-?commercial|research|academic")


def why_not_commercial(licence: str | None) -> str | None:
    """Give the reason that a licence is not known to allow commercial use, or None if it is."""
    if not licence:
        return "its licence is unknown"
    identifier = "-".join(licence.lower().split())
    if NON_COMMERCIAL.search(identifier):
        return f"its licence, {licence}, is non-commercial"
    is_known = any(re.match(rf"{prefix}(?![a-z])", identifier) for prefix in COMMERCIAL)
    return None if is_known else f"its licence, {licence}, is not known to allow commercial use"
