"""Working out when each task runs, on queues that each run their tasks in order.

A queue is a host thread or a CUDA stream. Queues share no resource, so the order in which they are
advanced does not change any time: each runs until it needs a task that has not yet ended.
"""

from collections import defaultdict
from dataclasses import dataclass, field


@dataclass(slots=True, eq=False)
class Task:
    duration_ns: int
    after: tuple = ()
    """Tasks of other queues that must end before this one starts."""
    until: "Task | None" = None
    """A task for which this one blocks once it has started, as a synchronisation does."""
    meeting: "Meeting | None" = None
    start_ns: int | None = None
    end_ns: int | None = None


@dataclass(slots=True, eq=False)
class Meeting:
    """A collective. Its transfer begins when the last member has started, and ends them all."""

    size: int
    transfer_ns: int
    arrived: list = field(default_factory=list)


def play(queues):
    """Give every task its start and end."""
    blocked_on = defaultdict(list)

    def end(task, at_ns):
        task.end_ns = at_ns
        runnable.extend(blocked_on.pop(task, ()))

    runnable = [_advance(queue, end) for queue in queues]
    while runnable:
        runner = runnable.pop()
        if (needed := next(runner, None)) is not None:
            blocked_on[needed].append(runner)
    if blocked_on:
        raise RuntimeError(f"the schedule deadlocks: {len(blocked_on)} tasks never end")


def _advance(queue, end):
    """Run a queue's tasks, and yield each task that must end before the queue can go on."""
    now_ns = 0
    for task in queue:
        for earlier in task.after:
            if earlier.end_ns is None:
                yield earlier
            now_ns = max(now_ns, earlier.end_ns)
        task.start_ns = now_ns
        if meeting := task.meeting:
            meeting.arrived.append(task)
            if len(meeting.arrived) < meeting.size:
                yield task
            else:
                done_ns = max(each.start_ns for each in meeting.arrived) + meeting.transfer_ns
                for each in meeting.arrived:
                    end(each, done_ns + each.duration_ns)
        else:
            if task.until:
                if task.until.end_ns is None:
                    yield task.until
                now_ns = max(now_ns, task.until.end_ns)
            end(task, now_ns + task.duration_ns)
        now_ns = task.end_ns
