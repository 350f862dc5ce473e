"""Made-up reports in which every field is filled, for the tests of what shows them."""

from dataclasses import replace

from xbaton_xspace._analysis.report import (
    Collective,
    DeviceReport,
    Finding,
    IdleCauses,
    KernelCost,
    LineCost,
    Place,
    Report,
    SourceReport,
    SpanLatency,
    StepCost,
)

LINE = Place("collate", "/job/data.py", 41)
STARVED = Finding(
    kind="input_bound",
    sources=[],
    cost_ms=30,
    steps=[],
    where=[LINE],
    text="The GPU waits for input for 30 ms a step.",
    advice="Raise `num_workers`.",
    gain_ms=25,
    evidence=["It is idle for 40% of a step."],
)
ALL_REDUCE = Collective(
    "all_reduce", "dp", 2, 20, 8, "w1", 19, 5, "clocks", 3, 5, 10**8, 33.3, LINE
)


def span(name, ms, count=20):
    return SpanLatency(name, count, ms, ms / 100, ms, 1.1 * ms, 1.2 * ms, 1.3 * ms)


def busy_process(rank=0):
    """A source with a GPU, whose step takes 100 ms."""
    device = DeviceReport("GPU:0", 50, 8, 2, 40, 25, IdleCauses(30, 6, 0, 0, 4), 12 * 10**9)
    return replace(
        SourceReport.without_steps(f"w{rank}", rank),
        step_count=20,
        step_ms=100,
        step_deviation_ms=1,
        compute_ms=50,
        wait_ms=0,
        rest_ms=50,
        costs=[StepCost("op", "gemm", 40, 1), StepCost("scope", "load", 30, 1)],
        device=device,
        devices=[device],
        kernels=[
            KernelCost("gemm", "aten::mm", "[[64, 512]]", 12, 40),
            KernelCost("softmax" + "<float>" * 50, "aten::softmax", None, 2.5, 10),
        ],
        spans=[span("load", 30)],
        lines=[LineCost(LINE, 30, 0)],
        memory_bytes=2 * 10**9,
    )


def report_on(*sources, findings=(), collectives=()):
    headline = findings[0].text if findings else "Nothing stands out."
    report = Report("unknown", headline, [], [], sources[0].step_ms, None, [*sources], [])
    return replace(report, findings=[*findings], collectives=[*collectives])
