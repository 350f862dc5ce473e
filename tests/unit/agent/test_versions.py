"""Releases that speak several protocols, with both ends in this process."""

import pytest

from xbaton._engine.links.agent_replies import agree_on_protocol
from xbaton_agent._serving.server import AgentSettings, serving
from xbaton_core.address import Address
from xbaton_core.rpc import agent_protocol as rpc
from xbaton_core.rpc.channels import open_channel
from xbaton_protos.agent_pb2 import ArmRequest, PrepareReply, PrepareRequest


@pytest.fixture(autouse=True)
def later_release(monkeypatch):
    monkeypatch.setattr(rpc, "PROTOCOL", 2)


@pytest.mark.parametrize(("oldest", "newest", "agreed"), [(1, 1, 1), (1, 2, 2), (2, 3, 2)])
def test_a_coordinator_speaks_the_newest_shared_protocol(oldest, newest, agreed):
    assert agree_on_protocol(PrepareReply(oldest_protocol=oldest, protocol=newest)) == agreed


@pytest.mark.parametrize("protocol", [1, 2])
async def test_an_agent_is_armed_in_each_protocol_that_it_announces(cluster, protocol):
    settings = AgentSettings(
        Address("127.0.0.1", 0), socket=cluster.new_socket(), spool=cluster.out, grace_s=0
    )
    async with serving(settings) as address, open_channel(address, {}) as channel:
        reply = await rpc.PREPARE.on(channel)(PrepareRequest())
        assert (reply.oldest_protocol, reply.protocol) == (1, 2)
        request = ArmRequest(protocol=protocol, session_id="s", start_ns=2**61, duration_ms=1)
        assert (await rpc.ARM.on(channel)(request)).start_ns == 2**61
