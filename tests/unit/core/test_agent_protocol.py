"""Facts that are written down twice must agree."""

from tests.support.faults import AGENT_METHODS
from xbaton_agent._hook import wire
from xbaton_core import budget
from xbaton_core.rpc.methods import TwoWayStream, Unary
from xbaton_protos.agent_pb2 import DESCRIPTOR


def test_the_hook_and_the_coordinator_have_the_same_default_budget():
    assert wire.DEFAULT_BUDGET_BYTES == budget.DEFAULT_BUDGET_BYTES


def test_the_typed_methods_are_those_of_the_proto_file():
    declared = {
        m.full_name: (m.input_type, m.output_type, m.client_streaming, m.server_streaming)
        for m in DESCRIPTOR.services_by_name["Agent"].methods
    }
    typed = {
        f"{m.service}.{m.name}": (
            m.request_type.DESCRIPTOR,
            m.reply_type.DESCRIPTOR,
            isinstance(m, TwoWayStream),
            not isinstance(m, Unary),
        )
        for m in AGENT_METHODS.values()
    }
    assert typed == declared
