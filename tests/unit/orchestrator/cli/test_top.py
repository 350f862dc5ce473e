"""The table of `xbaton top`, from agents' reports."""

from tests.support.cli import invoke
from xbaton._cli.render.ranks import rank_lines
from xbaton._engine.following import HostFeed, rank_table
from xbaton_core.problems import relayed
from xbaton_protos.agent_pb2 import HostStatus, ProcessStatus

USUAL = {"state": "running", "step": 500, "step_ns": 100_000_000, "memory_bytes": 10**9}


def feed(name, *changes, port=1, received_ns=0):
    processes = [
        ProcessStatus(**{"suffix": f"rank{rank}", "rank": rank, **USUAL, **each})
        for rank, each in enumerate(changes)
    ]
    return HostFeed(f"{name}:{port}", name, HostStatus(processes=processes), received_ns, None)


def table_of(*feeds):
    return rank_table(feeds, [], for_daemon=False)


def test_the_odd_ones_come_first():
    oddest_last = [{}, {}, {}, {"state": "overdue", "is_waiting": True}, {"step_ns": 130_000_000}]
    oddest_last += [
        {"step": 490},
        *({"state": s} for s in ("overdue", "silent", "stopped", "died")),
    ]
    ranks = table_of(feed("w", *oddest_last)).ranks
    assert [each.rank for each in ranks] == [9, 8, 7, 6, 5, 4, 3, 0, 1, 2]
    assert [each.lag for each in ranks[4:7]] == ["behind", "slow", None]


def test_an_older_report_does_not_make_a_rank_seem_behind():
    table = table_of(feed("a", {"step": 490}), feed("b", {}, {}, received_ns=10**9))
    assert [each.lag for each in table.ranks] == [None] * 3


def test_hosts_of_one_name_are_told_apart_as_in_a_manifest():
    table = table_of(feed("w", {}, port=1), feed("w", {}, port=2), feed("x", {}))
    assert [each.source for each in table.ranks] == ["w-1-rank0", "w-2-rank0", "x-rank0"]


def test_thousands_of_ranks_and_lost_hosts_fit_a_terminal():
    stuck = {"state": "overdue", "step_age_ns": 7 * 10**9, "detail": "open_shard, data.py:41"}
    feeds = [feed(f"w{n}", *[{}] * 8) for n in range(250)] + [feed("z", stuck | {"gpu_percent": 0})]
    feeds += [HostFeed(f"d{n}:1", error=relayed(f"cause {'abcdefghi'[n]}")) for n in range(9)]
    lines = [line.plain for line in rank_lines(table_of(*feeds), 10)]
    assert lines[0] == "2,001 processes: 1 overdue, 2,000 running; 9 hosts not watched"
    assert lines[4:] == [
        "d3:1: not watched: cause d",
        "and 5 more",
        "Source    State    Step  Step time  Memory  GPU",
        "z-rank0   overdue   500     100 ms  1.0 GB   0%  for 7 s; open_shard, data.py:41",
        "w0-rank0  running   500     100 ms  1.0 GB",
        "and 1,999 more",
    ]


def test_what_an_agent_reports_is_cut_short_and_stays_text():
    wild = {
        "detail": "\x1b[2J" * 999,
        "state": "\nnew",
        "suffix": "\x07",
        "steps_per_second": 1e999,
    }
    table = table_of(feed("w", wild))
    assert all(line.plain.isprintable() and len(line) < 300 for line in rank_lines(table))
    assert table.ranks[0].steps_per_second == 0


def test_addresses_and_a_group_contradict_each_other():
    done = invoke("top", "127.0.0.1:1", "--group", "train")
    assert (done.returncode, "either addresses, or --group" in done.stderr) == (2, True)
