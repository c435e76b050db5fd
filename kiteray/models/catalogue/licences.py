"""Whether a declared licence allows commercial use."""

import re

# As SPDX and the Hugging Face Hub spell them. Some have conditions, such as sharing changes. The Hub's bsl-1.0 is
# Boost's licence, and bsl-1.1 the Business Source one. A licence that forbids derivatives forbids fine-tuning.
COMMERCIAL = {
    *("apache-2.0", "mit", "mit-0", "isc", "zlib", "unlicense", "wtfpl", "ncsa", "postgresql", "ms-pl", "ecl-2.0"),
    *("0bsd", "bsd", "bsd-2-clause", "bsd-3-clause", "bsd-3-clause-clear", "bsl-1.0", "afl-3.0", "artistic-2.0"),
    *("cc0-1.0", "cc-by-2.0", "cc-by-2.5", "cc-by-3.0", "cc-by-4.0", "cc-by-sa-3.0", "cc-by-sa-4.0"),
    *("mpl-2.0", "epl-1.0", "epl-2.0", "eupl-1.1", "eupl-1.2", "osl-3.0", "odc-by", "odbl", "pddl"),
    *("gpl", "gpl-2.0", "gpl-3.0", "lgpl", "lgpl-2.1", "lgpl-3.0", "agpl-3.0"),
    *("cdla-permissive-1.0", "cdla-permissive-2.0", "cdla-sharing-1.0"),
}
NON_COMMERCIAL = re.compile(r"\bnc\b|non-?commercial|research|academic")
AND = " and "


def joined(*licences: str | None) -> str | None:
    """Name the terms of weights that several licences bind. If any is unknown, so is the whole."""
    distinct = dict.fromkeys(each or "unknown" for each in licences)
    return None if distinct.keys() <= {"unknown"} else AND.join(distinct)


def why_not_commercial(licence: str | None) -> str | None:
    """Give the reason that a licence is not known to allow commercial use, or None if it is."""
    if not licence:
        return "its licence is unknown"
    identifiers = {"-".join(each.lower().split()) for each in licence.split(AND)}
    if any(map(NON_COMMERCIAL.search, identifiers)):
        return f"its licence, {licence}, is non-commercial"
    return None if identifiers <= COMMERCIAL else f"its licence, {licence}, is not known to allow commercial use"
