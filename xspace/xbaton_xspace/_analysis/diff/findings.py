"""Matching the findings of two reports, to tell which came, which went and which last."""

from collections.abc import Sequence

from xbaton_xspace._analysis.diff.changes import FindingChange
from xbaton_xspace._analysis.diff.pairs import Pair
from xbaton_xspace._analysis.report import Finding, Report


def changed_findings(before: Report, after: Report, pairs: Sequence[Pair]) -> list[FindingChange]:
    if any(pair.is_mixed for pair in pairs):  # A diagnosis and a capture find different kinds.
        return []
    # A job's next run may get other hosts, and so its ranks other names.
    later_names = {pair.old.source.name: pair.name for pair in pairs}

    def is_same(old: Finding, new: Finding) -> bool:
        if old.kind != new.kind or bool(old.sources) != bool(new.sources):
            return False
        blamed = {later_names.get(name, name) for name in old.sources}
        return not blamed or not blamed.isdisjoint(new.sources)

    unmatched, changes = list(before.findings), []
    for new in after.findings:
        if old := next((each for each in unmatched if is_same(each, new)), None):
            unmatched.remove(old)
        changes.append(FindingChange(old, new))
    changes += (FindingChange(old, None) for old in unmatched)
    return sorted(changes, key=lambda each: bool(each.before and each.after))
