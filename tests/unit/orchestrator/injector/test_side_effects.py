"""The webhook's Secrets and Events through failures and floods, on virtual time."""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from structlog.testing import capture_logs

from tests.sim.harness.virtual_time import VirtualLoop, VirtualTime
from xbaton._daemon.injector import refusals, tokens
from xbaton._daemon.metrics import Metrics
from xbaton._discovery.members import DiscoveryError, Member, Membership
from xbaton._inject.admitting import Review
from xbaton_core.rpc.tenants import secret_name, tenant_token
from xbaton_core.tasks import with_helpers


class Api:
    def __init__(self):
        self.takes_s, self.error, self.calls = 0.01, None, 0
        self.secrets, self.pods, self.events = {}, [], []

    @asynccontextmanager
    async def connect(self):
        self.calls += 1
        await asyncio.sleep(self.takes_s)
        if self.error:
            raise DiscoveryError(self.error)
        yield self

    async def create_secret(self, namespace, name, data, _):
        self.secrets.setdefault((namespace, name), data["token"])

    async def some_whole_pods(self, *_):
        return self.pods

    async def create_event(self, about, **fields):
        self.events.append((about.uid, fields["message"]))


@pytest.fixture
def api(monkeypatch):
    api = Api()
    for module in refusals, tokens:
        monkeypatch.setattr(module, "connect", api.connect)
    return api


@pytest.fixture
def context():
    """The namespace `ml` has a sidecar that demands its token."""
    members = (Member("w0:8471", namespace="ml", token_of="namespace/ml"),)
    members += (Member("w1:8471", namespace="shared-token"),)
    return SimpleNamespace(
        settings=SimpleNamespace(connection=SimpleNamespace(tenant_key="key")),
        groups=SimpleNamespace(members={"all": Membership(members)}),
        metrics=Metrics(),
    )


@pytest.fixture
def secrets(context):
    return tokens.TokenSecrets(context)


@pytest.fixture
def events():
    reviewer = SimpleNamespace(review=lambda pod, _: Review(refusal=pod.get("refusal")))
    return refusals.RefusalEvents(lambda: reviewer, Metrics())


def tell(story, part):
    with asyncio.Runner(loop_factory=lambda: VirtualLoop(VirtualTime())) as runner:
        runner.run(with_helpers(story(), part.run()))


def secret_of(namespace, key="key"):
    return {(namespace, secret_name(key)): tenant_token(key, f"namespace/{namespace}")}


def pod(name, uid="", owner=None, refusal="it is unfit"):
    reference = {"apiVersion": "v1", "kind": "Job", "name": owner, "uid": owner, "controller": True}
    metadata = {"name": name, "uid": uid, "ownerReferences": [reference] if owner else []}
    return {"metadata": metadata, "refusal": refusal}


def test_the_secret_is_there_when_a_jobs_pods_are_admitted_and_they_share_a_request(api, secrets):
    async def story():
        await asyncio.gather(*(secrets.provide("new") for _ in range(1000)))
        assert (api.secrets, api.calls) == (secret_of("new"), 1)

    tell(story, secrets)


def test_a_slow_api_server_delays_a_pod_by_half_a_second(api, secrets):
    async def story():
        api.takes_s = 3
        async with asyncio.timeout(0.51):
            await secrets.provide("new")
        await asyncio.sleep(3)
        assert api.secrets == secret_of("new")

    tell(story, secrets)


def test_a_failure_is_logged_once_and_retried_until_it_ends(api, secrets):
    async def story():
        api.error = "the quota is used up"
        await secrets.provide("ml")
        await asyncio.sleep(3600)
        api.error = None
        await asyncio.sleep(6)
        assert api.secrets == secret_of("ml")

    with capture_logs() as logs:
        tell(story, secrets)
    assert [(each["namespace"], each["cause"]) for each in logs] == [("ml", "the quota is used up")]


def test_a_deleted_secret_comes_back_with_no_new_pod(api, secrets):
    async def story():
        await secrets.provide("ml")
        api.secrets.clear()
        await asyncio.sleep(310)
        assert (api.secrets, api.calls) == (secret_of("ml"), 2)

    tell(story, secrets)


def test_a_namespace_that_is_made_again_within_a_second_gets_its_secret(api, secrets):
    async def story():
        await secrets.provide("ml")
        api.secrets.clear()
        await secrets.provide("ml")
        await asyncio.sleep(6)
        assert api.secrets == secret_of("ml")

    tell(story, secrets)


def test_a_new_key_gets_a_new_secret(api, secrets, context):
    async def story():
        await secrets.provide("ml")
        context.settings.connection.tenant_key = "new"
        await asyncio.sleep(6)
        assert api.secrets == secret_of("ml") | secret_of("ml", "new")

    tell(story, secrets)


def test_a_flood_of_namespaces_costs_little_and_keeps_no_job_from_its_secret(api, secrets):
    async def story():
        await asyncio.gather(*map(secrets.provide, [*map(str, range(1000)), "ml"]))
        await asyncio.sleep(6)
        assert api.calls < 50
        assert secret_of("ml").items() <= api.secrets.items()

    tell(story, secrets)


def test_a_job_that_keeps_making_pods_has_an_event_every_ten_minutes(api, events):
    async def story():
        for second in range(1000):
            events.note("ml", pod(f"w{second}", owner="job"))
            api.pods = [pod("x", "0", "other"), pod("fit", "1", "job", None), pod("w0", "2", "job")]
            await asyncio.sleep(1)

    tell(story, events)
    assert api.events == [("job", "xbaton adds no sidecar to the pod w0: it is unfit")] * 2


def test_a_lone_pod_has_one_event_each_time_that_it_is_created(api, events):
    async def story():
        for uid in "first", "first", "second":
            events.note("ml", pod("w0"))
            api.pods = [pod("w0", uid)]
            await asyncio.sleep(10)

    tell(story, events)
    assert [uid for uid, _ in api.events] == ["first", "second"]


def test_an_event_waits_for_the_api_server_and_the_pod_and_quotes_the_stored_one(api, events):
    async def story():
        api.error = "it is down"
        events.note("ml", pod("w0", refusal="made up"))
        await asyncio.sleep(1.5)
        api.error = None
        await asyncio.sleep(1)
        api.pods = [pod("w0", "1")]
        await asyncio.sleep(10)

    tell(story, events)
    assert api.events == [("1", "xbaton adds no sidecar to the pod w0: it is unfit")]


def test_pods_that_are_never_stored_cost_a_bounded_number_of_requests(api, events):
    async def story():
        events.note("ml", {"metadata": {"labels": ["not", "a", "mapping"]}})
        for number in range(5000):
            events.note("ml", pod(f"w{number}"))
        await asyncio.sleep(3600)

    tell(story, events)
    assert (api.events, 0 < api.calls <= 256 * 5) == ([], True)
