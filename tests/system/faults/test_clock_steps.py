"""A wall clock jumps, on a host or on the coordinator. The machine's own is left alone."""

import pytest

from tests.support.aftermath import Host, check_aftermath
from tests.support.failpoints import doing_at
from tests.support.processes import skewed

pytestmark = pytest.mark.heavy

HOUR_NS = 3600 * 10**9
STEPS = pytest.mark.parametrize("step_ns", [HOUR_NS, -HOUR_NS], ids=["forward", "back"])


class Clock:
    """One that all processes with its `env` share."""

    def __init__(self, cluster, skewclock):
        self._folder, self._file = cluster.folder, cluster.folder / "step"
        self._file.write_bytes(bytes(8))
        self.env = {**skewed(skewclock, 0), "SKEW_STEP_FILE": str(self._file)}

    def stepping_at(self, place, step_ns):
        step = f"__import__('struct').pack('q', {step_ns})"
        action = f"os.write(os.open({str(self._file)!r}, os.O_WRONLY), {step})"
        return self.env | doing_at(self._folder, place, action)


@STEPS
@pytest.mark.parametrize("phase", ["arming", "recording"])
def test_a_host_records_its_window_and_the_bound_covers_the_step(
    cluster, healthy, skewclock, phase, step_ns
):
    clock = Clock(cluster, skewclock)
    whose, place = {
        "arming": ("agent_env", "agent.arm"),
        "recording": ("job_env", "hook.recording"),
    }[phase]
    victim = Host.start(
        cluster, "victim", env=clock.env, **{whose: clock.stepping_at(place, step_ns)}
    )
    (cluster.folder / "o.yaml").write_text("max_session_duration_ms: 5m")
    result = cluster.capture(healthy, victim, "--options", "o.yaml")
    host = result.hosts[1]
    assert host["status"] == "ok", host
    assert any("its clock stepped by about" in text for text in host["warnings"])
    assert all(abs(host["clock_offset_ns"] - ns) <= host["clock_bound_ns"] for ns in (0, step_ns))
    check_aftermath(cluster, result, healthy, victim)


@STEPS
@pytest.mark.parametrize("place", ["link.arm", "link.armed"], ids=["arming", "recording"])
def test_a_step_on_the_coordinator_misplaces_nothing(cluster, healthy, skewclock, place, step_ns):
    result = cluster.capture(healthy, env=Clock(cluster, skewclock).stepping_at(place, step_ns))
    assert "the coordinator's clock stepped" in result.manifest["warnings"][0]
    assert result.hosts[0]["clock_bound_ns"] < 10**9
    check_aftermath(cluster, result, healthy)
