"""Two teams' jobs under a group with `per_job`, and what the API would show of them."""

from types import SimpleNamespace

from xbaton._daemon.db import store

A, B = "all.ml.job.a", "all.vision.job.b"
ALL = {"kubernetes": {"namespace_selector": "xbaton/inject=true"}, "per_job": True}
TRIGGER = {"name": "watch", "group": "all", "cooldown": "1m", "alert_after": "30s"}
CONFIG = {"groups": {"all": ALL}, "triggers": [TRIGGER]}
EVERY_MINUTE = {"name": "often", "group": "all", "every": "1m"}
LOOK_UP_S = 6


def finding(kind, *sources):
    text = f"It is a {kind}."
    facts = {"kind": kind, "sources": sources, "cost_ms": 5000, "gain_ms": None, "steps": [7]}
    return {**facts, "where": [], "text": text, "advice": "Look."}


def run_two_jobs(world):
    world.platform.run("a", "w0", "w1")
    world.platform.run("b", "w2", "w3", namespace="vision")
    world.analyst.findings = [finding("hang", "w1")]


def listing(world, scope=None):
    request = SimpleNamespace(scope=scope, query=SimpleNamespace(ended=100))
    return world.call(world.daemon.cluster.list_jobs(request))


def states(world, scope=None):
    return {job.group: job.state for job in listing(world, scope).jobs}


def nodes(world, scope=None):
    request = SimpleNamespace(scope=scope, query=SimpleNamespace(days=7))
    found = world.call(world.daemon.cluster.list_nodes(request)).nodes
    return [(each.node, each.jobs, each.kinds) for each in found]


def series(world, name):
    world.call(world.daemon.scraping.update())
    families = world.daemon.context.metrics.registry.collect()
    return [it.labels for each in families if each.name == f"xbaton_{name}" for it in each.samples]


def sessions(world, **wanted):
    return world.call(world.sessions.page(store.SessionFilter(**wanted), None, 99)).sessions


def alerts(world):
    return [(body["event"], body["group"]) for _, body in world.webhook.posts]
