"""A tracked clock's bounds must hold whatever steers the clocks or delays the probes."""

import random
from contextlib import closing

import pytest

from tests.sim.harness.virtual_time import VirtualLoop, VirtualTime
from tests.support.clocks import UNIX_NS, Course, Machine, Path, S
from xbaton._clock import Clock, SteadyClock
from xbaton._engine.links.tracked_clock import TrackedClock
from xbaton._session.clocks import correct
from xbaton_core.clock.offsets import MAX_DRIFT_PPM
from xbaton_core.clock.oscillators import MAX_WANDER_PPM
from xbaton_core.clock.probing import Prober
from xbaton_core.clock.steering import SteeringLog, take_stamp

MS = 10**6


class Pair:
    """A daemon that tracks one agent, which reports every five seconds."""

    def __init__(self, seed=0, ppm=30):
        self.time, self.chance = VirtualTime(), random.Random(seed)
        self.ours, self.theirs = Machine(), Machine(Course(7 * S, ppm), Course(UNIX_NS))
        self.path = Path(self.theirs, self.time, chance=self.chance)
        self.clock = SteadyClock(Clock(self._shown_ns, self._shown_ns, self._raw_ns))
        self.tracked, self.prober = TrackedClock(self.path, self.clock), Prober(self._raw_ns)
        self.loop = VirtualLoop(self.time)

    def close(self):
        self.loop.close()

    @property
    def now_ns(self):
        return self.time.monotonic_ns

    def offset_ns(self, true_ns):
        return self.theirs.shown_ns(true_ns) - self.ours.shown_ns(true_ns)

    def report(self):
        """Return the reading at the report, if there is one, and the truth."""
        self.time.freeze(5)
        stamp, truth_ns = self.theirs.stamp(self.now_ns), self.offset_ns(self.now_ns)
        self.time.freeze(self.path.back_ns * self.chance.uniform(0.5, 1) / S)
        self.tracked.hear(stamp)
        reading = self.tracked.latest()
        if (self.tracked.due_ns or 0) <= self._raw_ns():
            self.loop.run_until_complete(self.tracked.measure(self.prober, 2))
        return reading, truth_ns

    def rest(self, seconds):
        return [self.report() for _ in range(seconds // 5)]

    def capture(self, seconds=1, before=lambda: None, during=lambda: None):
        """Return the correction, or None if the clock must be measured anew, and the truths."""
        known, steering = self.tracked.known, SteeringLog(self.clock.now_ns, self._raw_ns)

        def wait(duration_s):
            for _ in range(10):
                steering.note()
                self.time.freeze(duration_s / 10)
            return self.now_ns

        before()
        start_ns = wait(2)
        opened = self.theirs.stamp(wait(self.chance.uniform(0, 0.02)))
        middle_ns = wait(seconds / 2)
        during()
        stop_ns = wait(seconds / 2)
        closed = self.theirs.stamp(wait(self.chance.uniform(0, 0.02)))
        wait(self.chance.uniform(0, 3))
        work = self.tracked.read_window(known, (opened, closed), steering, self.prober, 1)
        readings, window = self.loop.run_until_complete(work), (start_ns, stop_ns)
        correction = readings and correct(*readings, *map(self.ours.shown_ns, window), trust=False)
        return correction, [self.offset_ns(each) for each in (start_ns, middle_ns, stop_ns)]

    def _shown_ns(self):
        return self.ours.shown_ns(self.now_ns)

    def _raw_ns(self):
        return self.ours.raw_ns(self.now_ns)


@pytest.fixture
def pair():
    with closing(Pair()) as pair:
        pair.rest(120)
        yield pair


def holds(correction, truths_ns):
    return all(abs(each - correction.offset_ns) <= correction.bound_ns for each in truths_ns)


def disturb(pair, ppm):
    """Do at random what the assumptions allow, up to their very limits."""
    chance, now_ns, slew = pair.chance, pair.now_ns, MAX_DRIFT_PPM // 2 - 1 - abs(ppm) // 2
    if chance.random() < 0.3:
        pair.theirs.crystal.change(now_ns, ppm + chance.choice([-0.499, 0.499]) * MAX_WANDER_PPM)
    for machine in pair.ours, pair.theirs:
        if chance.random() < 0.3:
            machine.steering.change(now_ns, chance.choice([-slew + 8, 0, slew - 8]))
    if chance.random() < 0.1:
        pair.theirs.steering.change(
            now_ns, jump_ns=chance.choice([-1, 1]) * 10 ** chance.randint(4, 7)
        )
    delays_ns = [1000, 20_000, 300_000, 40 * MS]
    pair.path.out_ns, pair.path.back_ns = chance.choices(delays_ns, [3, 3, 3, 1], k=2)


def test_every_bound_holds_through_warming_slews_steps_and_lopsided_delays():
    for seed in range(60):
        ppm = random.Random(seed).randint(-200, 200)
        with closing(Pair(seed, ppm)) as pair:
            for number in range(pair.chance.choice([1, 3, 40])):
                disturb(pair, ppm)
                reading, truth_ns = pair.report()
                assert reading.admits(truth_ns) if reading else number == 0, seed
            seconds = pair.chance.choice([0.001, 1, 20, 300])
            assert holds(*pair.capture(seconds, before=lambda: disturb(pair, ppm))), seed  # noqa: B023


def test_a_learnt_clock_is_probed_rarely_and_its_bound_stays_under_a_millisecond(pair):
    pair.path.probes = 0
    readings = [reading for reading, _ in pair.rest(600)]
    assert pair.path.probes <= 2 * 600 / 25
    assert max(each.width_ns for each in readings) / 2 < 0.8 * MS


def test_a_session_takes_one_probe_and_its_bound_is_under_a_millisecond(pair):
    pair.path.probes = 0
    correction, truths_ns = pair.capture()
    assert (pair.path.probes, holds(correction, truths_ns)) == (1, True)
    assert correction.bound_ns < 0.8 * MS


def test_after_a_long_window_the_clock_is_measured_rather_than_checked(pair):
    pair.path.probes = 0
    correction, truths_ns = pair.capture(600)
    assert (pair.path.probes >= 4, holds(correction, truths_ns)) == (True, True)


@pytest.mark.parametrize("whose", ["ours", "theirs"])
def test_a_slew_that_begins_after_the_last_probe_is_known_without_another(pair, whose):
    steering = getattr(pair, whose).steering
    pair.path.back_ns = 50 * MS  # The probe after the window tells nothing.
    correction, truths_ns = pair.capture(before=lambda: steering.change(pair.now_ns, 450))
    assert (holds(correction, truths_ns), correction.bound_ns < MS) == (True, True)


@pytest.mark.parametrize("jump_ns", [-5 * MS, 5 * MS])
def test_a_small_step_in_the_window_is_covered_and_warned_of(pair, jump_ns):
    correction, truths_ns = pair.capture(
        during=lambda: pair.theirs.steering.change(pair.now_ns, jump_ns=jump_ns)
    )
    assert holds(correction, truths_ns)
    assert [each.code for each in correction.warnings] == ["clock_stepped"]


@pytest.mark.parametrize(
    ("part", "change"),
    [
        ("steering", {"jump_ns": 3600 * S}),
        ("crystal", {"jump_ns": -3 * MS}),
        ("crystal", {"jump_ns": 3 * MS}),
        ("crystal", {"ppm": -450}),
    ],
    ids=["a large step", "a paused machine", "a counter that jumps", "a counter that is steered"],
)
def test_a_session_uses_no_prediction_that_its_probe_refutes(pair, part, change):
    course = getattr(pair.theirs, part)
    assert pair.capture(before=lambda: course.change(pair.now_ns, **change))[0] is None


def test_a_report_that_arrives_too_early_refutes_the_prediction(pair):
    pair.theirs.crystal.change(pair.now_ns, jump_ns=3 * MS)
    assert pair.report()[0] is None


def test_a_counter_that_broke_the_assumption_is_not_trusted_for_ten_minutes(pair):
    pair.theirs.crystal.change(pair.now_ns, 450)
    pair.rest(10)
    for _ in range(20):
        pair.theirs.crystal.change(pair.now_ns, pair.chance.choice([-450, 450]))
        assert all(reading.admits(truth_ns) for reading, truth_ns in pair.rest(25))
    assert pair.rest(240)[-1][0].width_ns / 2 < 0.8 * MS


def test_a_stamp_is_taken_again_if_we_were_interrupted():
    raws_ns = iter([0, 5 * MS, 6 * MS, 6 * MS + 100])
    assert take_stamp(lambda: 7, lambda: next(raws_ns)).raw_ns == 6 * MS
