"""The arrows that XProf draws after a merge that edits events."""

import pytest

from tests.support.cli import invoke
from tests.support.exports import view_of
from tests.support.traces import EPOCH_NS, make_trace, save
from tests.support.xprof_arrows import assert_xprof_draws_each_as_if_alone, drawn
from xbaton_xspace._format.builder import TraceBuilder, step_stats

US = 1000


def run(command, *arguments, output):
    done = invoke(command, *arguments, "-o", output)
    assert done.returncode == 0, done.stderr
    return done


def test_every_kind_of_link_joins_only_its_own_source(tmp_path):
    trace = TraceBuilder()
    host, device = trace.plane().line("main"), trace.plane("/device:GPU:0").line("stream")
    for n, (out, into) in enumerate(
        [
            ({"correlation_id": 2**63 + 1}, {"correlation_id": 2**63 + 1}),
            ({"correlation_id": 1}, {"correlation_id": 1}),
            ({"correlation_id": 2}, {"correlation_id": 2}),
            ({"_pt": 0, "_p": -5}, {"_ct": 0, "_c": -5}),
            ({"_pt": 0, "_p": 0}, {"_ct": 0, "_c": 0}),
            ({"flow": 9 << 2 | 2}, {"flow": 9 << 2 | 1}),
        ]
    ):
        host.add(f"from {n}", EPOCH_NS + n * 10 * US, US, out)
        device.add(f"to {n}", EPOCH_NS + n * 10 * US + 5 * US, US, into)
    host.add("step", EPOCH_NS, 100 * US, step_stats(1))
    sources = [tmp_path / f"w{n}.xplane.pb" for n in range(3)]
    with sources[0].open("wb") as file:
        trace.write(file)
    for copy in sources[1:]:
        copy.write_bytes(sources[0].read_bytes())
    run("merge", *sources, "--keep-arrows", output=tmp_path / "merged.xplane.pb")
    events, arrows = drawn(sources[0])
    assert len(arrows) == 6
    assert any(plane == "/device:GPU:0" and "step" in name for plane, name, _ in events)
    assert_xprof_draws_each_as_if_alone(sources, tmp_path / "merged.xplane.pb")


def test_an_arrow_that_lost_an_end_joins_nothing(tmp_path):
    space = make_trace(planes=["/host:CPU", "/device:GPU:0"])
    for n, launch in enumerate(space.planes[0].lines[0].events):
        launch.duration_ps = 10**6 if n else 10**3
        space.planes[1].lines[0].events[n].offset_ps += 2 * 10**6
    sources = [save(space, tmp_path / f"w{n}.xplane.pb") for n in range(2)]
    for name in "merged.xplane.pb", "merged.pftrace", "merged.json":
        run("merge", *sources, "--min-duration", "1us", output=tmp_path / name)
    arrows = drawn(tmp_path / "merged.xplane.pb", "w1")[1]
    assert {len(ends): count for ends, count in arrows.items()} == {1: 1, 2: 2}
    for name in "merged.pftrace", "merged.json":
        ends = (("w0", "op of w0"),) * 2, (("w1", "op of w0"),) * 2
        assert view_of(tmp_path / name).arrows == dict.fromkeys(ends, 2)


@pytest.mark.samples
@pytest.mark.parametrize("sample", ["jax-8-gpus.xplane.pb", "kineto-rank0.json.gz"])
def test_real_gpu_traces_keep_their_arrows_in_every_viewer(tmp_path, gpu_sample, sample):
    copies = [tmp_path / f"w{n}.xplane.pb" for n in range(2)]
    run("convert", gpu_sample.with_name(sample), output=copies[0])
    copies[1].write_bytes(copies[0].read_bytes())
    run("merge", *copies, "--keep-arrows", output=tmp_path / "merged.xplane.pb")
    assert_xprof_draws_each_as_if_alone(copies, tmp_path / "merged.xplane.pb")
    run("merge", *copies, output=(unedited := tmp_path / "unedited.json.gz"))
    run("convert", tmp_path / "merged.xplane.pb", output=(edited := tmp_path / "edited.pftrace"))
    arrows = view_of(edited).arrows
    assert arrows == view_of(unedited).arrows
    assert {(start[0], end[0]) for start, end in arrows} == {("w0", "w0"), ("w1", "w1")}
