"""What goes wrong with one source stays with that source."""

from tests.support.failpoints import doing_at, preloading


def test_py_spy_that_has_vanished_fails_only_the_stacks(cluster):
    gone = preloading(cluster.folder, "import shutil; shutil.which = lambda *_, **__: '/no/py-spy'")
    agent = cluster.agent(flags=["--sample-stacks"], env=gone)
    cluster.run("python", socket=agent.socket).wait_until_ready()
    agent.wait_for_sources(2)
    result = cluster.capture(agent)
    assert {s["kind"]: s["status"] for s in result.sources} == {
        "profiler": "ok",
        "stacks": "failed",
    }
    assert "cannot run py-spy" in result.hosts[0]["errors"][0]


def test_a_fault_of_the_coordinator_with_one_trace_spares_the_hosts_others(cluster, fake):
    fault = doing_at(cluster.folder, "trace.store", "raise KeyError")
    result = cluster.capture(cluster.agent(fake(), fake()), env=fault)
    assert sorted(source["status"] for source in result.sources) == ["failed", "ok"]
