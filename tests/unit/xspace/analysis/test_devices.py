"""Which GPUs and links are called faulty, and which are not."""

import math
import random

import pytest
from hypothesis import strategies as st

from tests.support.sampling import sampled
from tests.support.traces import EPOCH_NS, built, events_of
from xbaton_xspace._analysis.history.devices import (
    HostDevices,
    dead_links,
    gpu_memory,
    missing_counters,
    slow_devices,
)
from xbaton_xspace._analysis.history.peers import find_faults
from xbaton_xspace._analysis.reduce.history.host import digest_host
from xbaton_xspace._errors import TraceError
from xbaton_xspace._format.builder import TraceBuilder
from xbaton_xspace._format.counters import DRIVER, CounterTable, Device, draw_history
from xbaton_xspace._format.device_conditions import keys_read_by
from xbaton_xspace._format.device_faults import find_episodes
from xbaton_xspace._format.device_rules import RULES

S = 10**9
GPU = {
    "busy_percent": 98,
    "memory_gb": 40,
    "busy_sm_mhz": 1800,
    "max_sm_mhz": 1980,
    "power_w": 690,
    "power_limit_w": 700,
    "capped_percent": 100,
    "pcie_lanes": 16,
    "max_pcie_lanes": 16,
    "pcie_generation": 5,
    "max_pcie_generation": 5,
}
PORT = {"sent_mb_s": 9000, "rate_gbit_s": 400, "best_rate_gbit_s": 400}
SLOWED = {"slowed_percent": 100, "busy_sm_mhz": 600}


def counters(name="w0", during=range(60, 120), *, model="H100", gpu=(), port=(), driver=()):
    """Two minutes of one GPU and one port, whose values differ from the usual `during` a time."""
    usual = {
        Device("gpu", f"GPU-{name}", "GPU 0", model): (GPU, gpu),
        Device("port", "mlx5_0/1", "InfiniBand port mlx5_0/1"): (PORT, port),
        DRIVER: ({}, driver),
    }
    table = CounterTable.starting_at(EPOCH_NS)
    for second in range(120):
        row = {d: own | dict(odd if second in during else ()) for d, (own, odd) in usual.items()}
        table.append(EPOCH_NS + (second + 1) * S, row)
    return table.as_history()


def host(name="w0", **odd):
    sources, digest = [f"{name}-rank0", f"{name}-rank1"], digest_host(counters(name, **odd))
    return HostDevices(name, digest, {f"GPU-{name}": sources[:1]}, sources)


def texts(*hosts):
    return [each.text for each in slow_devices(hosts)]


def test_a_slowed_gpu_is_blamed_on_its_rank_with_the_time_that_it_cost():
    [finding] = slow_devices([host("w1"), host(gpu=SLOWED)])
    assert (finding.kind, finding.sources, finding.cost_ms) == ("slow_device", ["w0-rank0"], 40_000)
    assert finding.text == (
        "GPU 0 on w0 is slowed by its hardware, for 60 s so far: "
        "600 MHz, against 1,800 MHz on its peers."
    )


def test_a_fault_that_is_over_says_when_it_ended():
    assert texts(host(during=range(10, 30), gpu=SLOWED)) == [
        "GPU 0 on w0 was slowed by its hardware for 20 s, until 90 s ago."
    ]


@pytest.mark.parametrize(
    ("odd", "expected"),
    [
        ({"gpu": {"lost_percent": 100}}, "is lost"),
        ({"gpu": {"ecc_errors": 1}, "during": [110]}, "has uncorrected memory errors."),
        ({"gpu": {"hot_percent": 40, "busy_sm_mhz": 1500}}, "is throttled by heat"),
        ({"gpu": {"power_limit_w": 400}}, "400 W, against 700 W"),
        ({"gpu": {"busy_sm_mhz": 900, "capped_percent": 0}}, "runs at a low clock"),
        ({"gpu": {"busy_sm_mhz": 1200}}, "runs at a low clock"),
        ({"gpu": {"pcie_lanes": 4}}, "4 lanes, against 16 lanes"),
        ({"gpu": {"pcie_generation": 1}}, "generation 1, against generation 5"),
        ({"gpu": {"pcie_replays": 50}, "during": [90, 100, 110]}, "has rising PCIe replays"),
        ({"gpu": {"nvlinks_down": 2}}, "has an NVLink down"),
        ({"gpu": {"nvlink_recoveries": 1}, "during": [100, 110]}, "recover an NVLink"),
        ({"gpu": {"nvlink_errors": 50}, "during": [90, 100, 110]}, "has rising NVLink errors"),
        ({"driver": {"silent_percent": 100}}, "The NVIDIA driver on w0 does not answer"),
        ({"port": {"down_percent": 100}}, "InfiniBand port mlx5_0/1 on w0 is down"),
        ({"port": {"link_downs": 1}, "during": [100, 110]}, "has gone down and up"),
        ({"port": {"rate_gbit_s": 100, "best_rate_gbit_s": 100}}, "100 Gb/s, against 400 Gb/s"),
        ({"port": {"link_errors": 50}, "during": [90, 100, 110]}, "has rising errors"),
    ],
)
def test_each_fault_is_found_against_a_peer_on_another_host(odd, expected):
    [text] = texts(host(**odd), host("w1"))
    assert expected in text


@pytest.mark.parametrize(
    ("own", "peer"),
    [
        pytest.param({}, {}, id="at the power cap"),
        pytest.param({"gpu": SLOWED, "during": [30, 60, 61, 90, 119]}, {}, id="blips"),
        pytest.param(
            {"gpu": {"busy_percent": 0, "busy_sm_mhz": 200, "pcie_lanes": 1, "hot_percent": 100}},
            {},
            id="idle",
        ),
        pytest.param(
            {"gpu": {"busy_sm_mhz": 1400}},
            {"gpu": {"busy_sm_mhz": 1980, "power_w": 150, "capped_percent": 0}},
            id="working while its peer waits",
        ),
        pytest.param(*[{"gpu": {"busy_sm_mhz": 1200}}] * 2, id="a phase that all share"),
        pytest.param({"gpu": {"hot_percent": 100, "busy_sm_mhz": 1750}}, {}, id="warm but fast"),
        pytest.param({"gpu": {"power_limit_w": 400}, "model": "A100"}, {}, id="another model"),
        pytest.param(
            {"gpu": {"power_limit_w": 400, "capped_percent": 0}}, {}, id="under its limit"
        ),
        pytest.param(*[{"gpu": {"pcie_lanes": 8}}] * 2, id="narrow slots everywhere"),
        pytest.param({"gpu": {"pcie_replays": 900}, "during": [100]}, {}, id="one burst"),
        pytest.param(
            {"port": {"down_percent": 100, "link_downs": 1}, "during": [99]}, {}, id="flap"
        ),
        pytest.param(
            {"port": {"sent_mb_s": 0, "rate_gbit_s": 10, "link_errors": 99}, "during": range(120)},
            {},
            id="an unused port",
        ),
    ],
)
def test_no_false_alarm(own, peer):
    assert texts(host(**own), host("w1", **peer)) == []


def erratic_table(chance):
    """A minute of a host whose devices each have a few odd or unknown counters for a while."""
    keys = sorted({key for rule in RULES for key in keys_read_by(rule.condition)})
    devices = {Device("gpu", f"GPU-{n}", f"GPU {n}", chance.choice("AAAB")): GPU for n in range(4)}
    devices |= {Device("port", "mlx5_0/1", "port"): PORT, DRIVER: {}}
    odd = {
        device: {
            key: usual.get(key, 100) * chance.choice([0, 0.2, 0.6, 0.85, 1, math.nan])
            for key in chance.sample([*keys, "busy_percent", *["busy_sm_mhz"] * 3], 6)
        }
        for device, usual in devices.items()
    }
    table, share = CounterTable.starting_at(EPOCH_NS), chance.choice([0.1, 0.5, 1])
    for _ in range(60):
        row = {
            d: usual | odd[d] if chance.random() < share else usual for d, usual in devices.items()
        }
        table.append(table.bounds_ns[-1] + chance.randrange(S // 2, 2 * S), row)
    return table


@sampled(25, 300, st.integers())
def test_a_diagnosis_finds_in_a_digest_the_faults_that_the_agent_finds_in_its_counters(seed):
    table, used = erratic_table(random.Random(seed)), ["GPU-0", "GPU-1", "GPU-3"]
    found = [each for _, each in find_faults([(digest_host(table.as_history()), used)])]
    assert found == [each for each in find_episodes(table, used) if each.is_fault]


def test_a_gpu_is_compared_with_peers_on_hundreds_of_hosts():
    slow, usual = host("w0", gpu={"busy_sm_mhz": 1200}), host("w1")
    [text] = texts(*[usual] * 150, slow, *[usual] * 150)
    assert "on w0 runs at a low clock, for 60 s so far: 1,200 MHz, against 1,800 MHz" in text


def test_a_gpu_of_another_job_is_not_judged():
    assert texts(HostDevices("w0", host(gpu=SLOWED).history, {}, ["w0"])) == []


def test_only_links_that_failed_about_when_a_hang_began_explain_it():
    since_ns, down = EPOCH_NS + 100 * S, {"down_percent": 100}
    assert dead_links(host(during=range(99, 120), port=down), since_ns) == [
        "InfiniBand port mlx5_0/1 is down"
    ]
    assert dead_links(host(during=[105], port={"link_downs": 1}), since_ns) == [
        "InfiniBand port mlx5_0/1 went down and up"
    ]
    assert dead_links(host(gpu={"lost_percent": 100}), since_ns) == ["GPU 0 is lost"]
    assert dead_links(host(during=range(10, 120), port=down, gpu=SLOWED), since_ns) == []


def test_gpu_memory_is_kept_only_if_it_varies():
    [(name, instants_ns, sizes)] = gpu_memory(host(gpu={"memory_gb": 41}), ["GPU-w0"])
    assert name == "GPU 0"
    assert instants_ns[59:61].tolist() == [EPOCH_NS + 60 * S, EPOCH_NS + 61 * S]
    assert sizes[59:61].tolist() == [40 * 10**9, 41 * 10**9]
    assert not list(gpu_memory(host(), ["GPU-w0"]))


def test_gpus_that_were_not_read_are_noted():
    history = counters()
    history.warnings.append("GPU 1 was lost")
    devices = HostDevices("w0", digest_host(history), {"GPU-x": ["w0-rank3"]}, [])
    first, second = missing_counters([devices])
    assert first == "On w0, GPU 1 was lost."
    assert "cannot see the GPUs of w0-rank3" in second


def test_a_history_is_drawn_from_an_instant_on_with_series_of_later_releases():
    history, trace = counters(gpu={"power_w": 300}), TraceBuilder()
    history.devices.add(kind="tpu", name="TPU 0").series.add(key="fan_rpm", values=[7])
    draw_history(history, trace, since_ns := EPOCH_NS + 30 * S + 5)
    events = events_of(built(trace))
    assert [(each.start_ns, each.stats) for each in events if each.name == "GPU 0: Power"] == [
        (since_ns, {"W": 690}),
        (EPOCH_NS + 60 * S, {"W": 300}),
        (EPOCH_NS + 120 * S, {"W": 300}),
    ]
    assert "TPU 0: fan_rpm" in {each.name for each in events}


def test_a_damaged_history_is_refused():
    damaged = counters()
    damaged.devices[0].series[0].values.append(1)
    with pytest.raises(TraceError, match="history is damaged: the counter 'busy_percent'"):
        digest_host(damaged)
