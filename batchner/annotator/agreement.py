"""Span F1 between a shortcut and the exact way, from the counts that an audit makes."""

from collections.abc import Mapping


def agreement_of(counts: Mapping[str, int]) -> float | None:
    """None where neither way found a span."""
    spans = counts.get("audit_found", 0) + counts.get("audit_expected", 0)
    return 2 * counts.get("audit_shared", 0) / spans if spans else None
