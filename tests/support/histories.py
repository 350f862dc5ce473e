"""Writing the histories of a made-up job, as its agents would give them."""

from xbaton_protos.history_pb2 import (
    Ending,
    Frame,
    Group,
    History,
    Look,
    Operation,
    Pause,
    ProcessHistory,
    Ranks,
    Steps,
)
from xbaton_xspace._analysis.history.diagnosis import NamedHistory, diagnose
from xbaton_xspace._analysis.reduce.history.digest import digest_of

S = 10**9
STEP_NS = S // 10
TORCH = "/venv/site-packages/torch/"
_MAIN = Frame(function="main", file="/job/train.py", line=9)


def own(function, *inner):
    """A stack in one of the job's functions, which has called the `inner` frames."""
    return [*inner, Frame(function=function, file="/job/train.py", line=41), _MAIN]


def in_collective(name="all_reduce", caller="step"):
    return own(caller, Frame(function=name, file=f"{TORCH}distributed/distributed_c10d.py"))


def group(name, members, enqueued, pending=None):
    """`members` is a range, and `pending` names the collective that has not completed."""
    return Group(
        name=name,
        description=name,
        members=[Ranks(first=members.start, count=len(members), stride=members.step)],
        enqueued=enqueued,
        completed=enqueued - bool(pending),
        pending=[Operation(number=enqueued, name=pending)] if pending else [],
    )


class Rank:
    """One process, which begins with steps of 0.1 s."""

    def __init__(self, rank, world_size, began_ns=1000 * S, steps=100):
        self.name, self.now_ns = f"r{rank}", began_ns
        self.process = ProcessHistory(
            rank=rank, world_size=world_size, folder="/job", attached_at_ns=began_ns
        )
        if steps:
            self.steps(steps)

    def steps(self, count, length_ns=STEP_NS, collectives=1):
        process, start_ns = self.process, self.now_ns
        self.now_ns += count * length_ns
        span = {"start_at_ns": start_ns, "end_at_ns": self.now_ns, "median_ns": length_ns}
        process.runs.add(first=process.step, count=count, **span)
        for index in range(max(0, count - 10), count):
            end_ns = start_ns + (index + 1) * length_ns
            times = {"start_at_ns": end_ns - length_ns, "end_at_ns": end_ns, "median_ns": length_ns}
            step = Steps(first=process.step + index, count=1, collectives=collectives, **times)
            process.steps.append(step)
        process.step = process.steps_seen = process.step + count
        process.moved_at_ns = self.now_ns
        return self

    def hang(self, stack, *groups, **look):
        """Stand still for 20 s."""
        pause = self._pause([Look(stack=stack, groups=groups, **look)])
        self.process.present.append(pause.looks[0])
        self.now_ns += 20 * S
        return self

    def stall(self, *looks, collectives=1):
        """Make a step of 5 s, in which these looks are a second apart, and then usual ones."""
        self._pause(looks).end_at_ns = self.now_ns + 5 * S
        return self.steps(1, 5 * S, collectives).steps(10)

    def end(self, after_s=0, **ending):
        self.process.ending.CopyFrom(Ending(at_ns=self.now_ns + round(after_s * S), **ending))
        del self.process.present[:]
        return self

    def _pause(self, looks):
        pause = Pause(step=self.process.step, start_at_ns=self.now_ns, usual_ns=STEP_NS, place="p")
        for second, look in enumerate(looks, 1):
            pause.looks.add(at_ns=self.now_ns + second * S).MergeFrom(look)
        self.process.pauses.append(pause)
        return self.process.pauses[-1]


def job_of(size, **more):
    return [Rank(rank, size, **more) for rank in range(size)]


def report_on(ranks, clock_bound_ns=0):
    taken_ns = max(max(each.now_ns, each.process.ending.at_ns) for each in ranks)
    histories = (History(taken_at_ns=taken_ns, process=each.process) for each in ranks)
    digests = (digest_of(each, len(ranks)) for each in histories)
    return diagnose(
        [
            NamedHistory(r.name, r.name, clock_bound_ns, d)
            for r, d in zip(ranks, digests, strict=True)
        ]
    )
