"""Comparing the arrows that XProf draws of a source, alone and in a merged file."""

from collections import Counter, defaultdict

from tests.support.traces import xprof_rows


def drawn(path, source=None):
    """What XProf draws of one source: its events, and the events that each arrow joins."""
    events, arrows, sources = Counter(), defaultdict(list), defaultdict(set)
    for row, found in xprof_rows(path).items():
        plane, _, owner = row.removesuffix("]").partition(" [")
        for event in found:
            if "bind_id" in event:
                sources[event["bind_id"]].add(owner)
            if owner == (source or ""):
                events[plane, event["name"], event.get("dur")] += 1
                if "bind_id" in event:
                    arrows[event["bind_id"]].append((plane, event["name"], event.get("dur", 0)))
    assert all(len(owners) == 1 for owners in sources.values())
    return events, Counter(tuple(sorted(ends)) for ends in arrows.values())


def assert_xprof_draws_each_as_if_alone(sources, merged):
    for source in sources:
        events, arrows = drawn(source)
        assert sum(count for ends, count in arrows.items() if len(ends) > 1) > 1
        found_events, found_arrows = drawn(merged, source.name.removesuffix(".xplane.pb"))
        assert not (found_events - events) + (events - found_events)
        assert not (found_arrows - arrows) + (arrows - found_arrows)
