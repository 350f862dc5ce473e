"""The client follows a listing from page to page."""

from urllib.parse import parse_qs

from xbaton._client.blocking import session_pages


class Listing:
    """Answers like a daemon with these sessions, of which the odd ones may be damaged."""

    def __init__(self, count, *, has_damage=False):
        self.queries, self._count, self._step = [], count, 2 if has_damage else 1

    def call(self, method, path):
        self.queries.append(query := parse_qs(path.partition("?")[2]))
        start = int(query.get("cursor", [0])[0])
        end = min(self._count, start + int(query["limit"][0]))
        sessions = [n for n in range(start, end) if n % self._step == 0]
        return {"sessions": sessions, "next": str(end) if end < self._count else None}


def listed(daemon, limit, labels=None, **query):
    pages = session_pages(daemon, limit, labels, **query)
    return [each for page in pages for each in page["sessions"]]


def test_a_long_listing_is_fetched_in_pages_that_the_daemon_allows():
    assert listed(daemon := Listing(2000), 1100) == list(range(1100))
    assert [query["limit"] for query in daemon.queries] == [["500"], ["500"], ["100"]]


def test_a_listing_ends_with_the_last_page():
    assert listed(Listing(3), 50) == [0, 1, 2]


def test_sessions_that_a_page_leaves_out_do_not_count_towards_the_limit():
    assert listed(Listing(99, has_damage=True), 4) == [0, 2, 4, 6]


def test_only_the_filters_that_are_given_are_sent():
    listed(daemon := Listing(0), 1, {"a": "b=c", "d": "é"}, state=None, hosts=False)
    assert daemon.queries == [{"hosts": ["False"], "label": ["a=b=c", "d=é"], "limit": ["1"]}]
