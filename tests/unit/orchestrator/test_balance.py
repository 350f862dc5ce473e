"""Each replica decides alone which groups to take and give up, and together they come to rest."""

import random
from dataclasses import replace

from tests.support.sampling import counts
from xbaton._daemon.replicas.balance import to_shed, to_spare, to_take
from xbaton._daemon.share import LEAD, Configured, Replica, Roster


def replica(hosts, **more):
    return Replica("", Configured(hosts), **more)


def equal_groups(count, hosts=4):
    return {f"g{number}": hosts for number in range(count)}


def settle(roster, generator, busy=()):
    """Let random replicas act at once on one roster, until none would. Return the moves made."""
    moves = 0
    for _ in range(200):
        plans = {
            key: (to_take(roster, key), {*to_shed(roster, key), *to_spare(roster, key, busy)})
            for key in roster.replicas
        }
        if not (eager := [key for key, plan in plans.items() if any(plan)]):
            return moves
        for key in generator.sample(eager, generator.randint(1, len(eager))):
            taken, given_up = plans[key]
            moves += len(given_up)
            for group in given_up:
                del roster.owners[group]
            for group in taken:
                roster.owners.setdefault(group, key)
    raise AssertionError(f"groups move for ever: {roster}")


def shares(roster):
    return [len(roster.groups_of(key) - {LEAD}) for key in roster.replicas]


def test_thirty_groups_are_shared_by_those_that_join_and_only_a_dead_replicas_groups_move():
    generator, entry = random.Random(0), replica(equal_groups(30))
    roster = Roster({}, {})
    for key, expected, moves in (1, [30], 0), (2, [15, 15], 15), (3, [10, 10, 10], 10):
        roster.replicas[key] = entry
        assert (settle(roster, generator), shares(roster)) == (moves, expected)
    assert roster.owners[LEAD] == 1
    left = Roster({2: entry, 3: entry}, {g: key for g, key in roster.owners.items() if key != 1})
    assert (settle(left, generator), shares(left), LEAD in left.owners) == (0, [15, 15], True)


def test_a_large_group_weighs_as_much_as_many_small_ones():
    entry = replica({"large": 1000, **equal_groups(20)})
    roster = Roster({1: entry, 2: entry}, dict.fromkeys(entry.configured.hosts, 1))
    settle(roster, random.Random(0))
    assert sorted(shares(roster)) == [1, 20]


def test_a_few_pods_more_move_no_group():
    entry = replica({"a": 1040, "b": 1000, "small": 2})
    assert to_spare(Roster({1: entry, 2: entry}, {"a": 1, "small": 1, "b": 2}), 1) == []


def test_a_draining_replica_keeps_only_what_nobody_else_could_take():
    draining, other = replica({"a": 1, "b": 1}, is_draining=True), replica({"a": 1})
    owners = {LEAD: 1, "a": 1, "b": 1}
    assert to_shed(Roster({1: draining, 2: other}, owners), 1) == [LEAD, "a"]
    assert (
        to_shed(Roster({1: draining}, owners), 1) + to_spare(Roster({1: draining}, owners), 1) == []
    )


@counts(100, 1000)
def test_whatever_changes_every_group_gets_an_owner_that_has_it_and_busy_ones_stay(count):
    for seed in range(count):
        generator = random.Random(seed)
        sizes = {
            f"g{n}": generator.choice([0, 1, 8, 8, 100, 1000])
            for n in range(generator.randrange(15))
        }
        roster = Roster({}, {})
        for key in range(generator.randint(1, 5)):
            known = {name: size for name, size in sizes.items() if generator.random() < 0.85}
            roster.replicas[key] = replica(known, is_draining=generator.random() < 0.15)
        for name in sizes:
            if generator.random() < 0.7:
                roster.owners[name] = generator.choice(list(roster.replicas))
        before = replace(roster, owners=dict(roster.owners))
        busy = [name for name in roster.owners if generator.random() < 0.2]
        settle(roster, generator, busy)
        for name in LEAD, *sizes:
            if candidates := roster.candidates(name):
                assert roster.owners[name] in candidates, seed
            if name in busy and before.owners[name] in candidates:
                assert roster.owners[name] == before.owners[name], seed


@counts(30, 300)
def test_like_replicas_end_within_one_group_or_a_tenth_of_each_other(count):
    for seed in range(count):
        generator = random.Random(seed)
        sizes = {f"g{n}": generator.randrange(50) for n in range(generator.randint(1, 40))}
        replicas = dict.fromkeys(range(generator.randint(2, 5)), replica(sizes))
        roster = Roster(replicas, {name: generator.choice([0, 0, 1]) for name in sizes})
        settle(roster, generator)
        loads = [sum(sizes[g] + 1 for g in roster.groups_of(key) - {LEAD}) for key in replicas]
        assert max(loads) - min(loads) <= max(max(sizes.values()) + 1, max(loads) / 10), seed
