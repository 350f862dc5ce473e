"""The stated bound must hold the truth, whatever the network does."""

import pytest
from hypothesis import strategies as st

from tests.support.sampling import sampled
from xbaton._session.clocks import correct, format_offset
from xbaton_core.clock.offsets import MAX_DRIFT_PPM, Reading
from xbaton_core.clock.probing import Prober

S = 10**9
delays = st.integers(1, 50_000_000)
round_trips = st.lists(st.tuples(delays, delays), min_size=1, max_size=5)


def measure(true_offset, now_ns, trips):
    reading = None
    for out_ns, back_ns in trips:
        stamp_ns = now_ns + out_ns + true_offset(now_ns + out_ns)
        latest = Reading.from_round_trip(now_ns, stamp_ns, stamp_ns, now_ns + out_ns + back_ns)
        reading = reading.combined(latest, latest.taken_ns) if reading else latest
        now_ns = latest.taken_ns
    return reading


@sampled(
    60,
    500,
    offset_ns=st.integers(-(10**13), 10**13),
    ppm=st.integers(1 - MAX_DRIFT_PPM, MAX_DRIFT_PPM - 1),
    trips=st.tuples(round_trips, st.none() | round_trips),
    times=st.tuples(st.integers(0, 10 * S), st.integers(0, 600 * S), st.integers(0, 600 * S)),
    trust=st.booleans(),
)
def test_the_bound_holds_throughout_the_window(offset_ns, ppm, trips, times, trust):
    def true_offset(now_ns):
        return offset_ns + now_ns * ppm // 10**6

    before = measure(true_offset, 0, trips[0])
    start_ns = before.taken_ns + times[0]
    stop_ns = start_ns + times[1]
    after = trips[1] and measure(true_offset, stop_ns + times[2], trips[1])
    correction = correct(before, after, start_ns, stop_ns, trust=trust)
    for now_ns in start_ns, (start_ns + stop_ns) // 2, stop_ns:
        assert abs(true_offset(now_ns) - correction.offset_ns) <= correction.bound_ns
    assert not any(each.code == "clock_stepped" for each in correction.warnings)


def test_drift_is_split_between_the_ends_of_the_window():
    before, after = Reading(-50_000, 50_000, 0), Reading(950_000, 1_050_000, 10 * S)
    correction = correct(before, after, 0, 10 * S, trust=False)
    assert (correction.offset_ns, correction.bound_ns) == (500_000, 550_000)


def test_a_slow_second_reading_does_not_spoil_a_good_first_one():
    before, after = Reading(-50_000, 50_000, 0), Reading(-100_000, 90_000_000, S)
    correction = correct(before, after, 0, S, trust=False)
    assert (correction.offset_ns, correction.bound_ns) == pytest.approx((0, 550_000), abs=1000)


def test_of_the_drift_until_a_long_export_ends_only_the_windows_share_is_applied():
    before, after = Reading(-50_000, 50_000, 0), Reading(13_000_000, 13_100_000, 440 * S)
    assert correct(before, after, 0, 2 * S, trust=False).offset_ns == pytest.approx(29_660, abs=50)


def test_a_tracked_reading_that_is_seconds_old_outweighs_a_crowded_fresh_one():
    before, after = Reading(-90_000, 90_000, 0), Reading(-200_000, 3_000_000, 8 * S)
    correction = correct(before, after, 5 * S, 6 * S, trust=False)
    assert abs(correction.offset_ns) < 300_000


def test_offsets_are_written_to_the_microsecond():
    assert format_offset(2_500_012_000, 140_000) == "+2.500012 s ± 140 µs"
    assert format_offset(-700_003_000, 1_250_000) == "-700.003 ms ± 1.25 ms"
    assert format_offset(400, 90_000) == "+0 µs ± 90 µs"


async def test_the_time_taken_to_read_a_reply_is_no_clock_error():
    now_ns = 0

    async def probe():
        nonlocal now_ns
        stamp_ns, now_ns = now_ns + 100_000, now_ns + 200_000

        def read():
            nonlocal now_ns
            now_ns += 80_000
            return stamp_ns, stamp_ns

        return read

    assert (await Prober(lambda: now_ns).measure(probe, 4)).middle_ns == 0
