"""Adding up the findings that blame each node, so that a bad machine shows across jobs."""

from collections import Counter, defaultdict

from pydantic import BaseModel, Field

from xbaton._daemon.config.scope import Scope
from xbaton._daemon.context import Context
from xbaton._daemon.db import store

DEFAULT_DAYS = 7

_DAY_NS = 86_400 * 10**9
_MAX_GROUPS_NAMED = 20


class NodeView(BaseModel):
    node: str
    findings: int
    kinds: dict[str, int] = Field(description="The findings by their kind.")
    jobs: int = Field(description="In how many groups it was blamed.")
    groups: list[str] = Field(description="The latest of those, up to 20.")
    last_ns: int


async def blamed_nodes(context: Context, days: int, scope: Scope | None) -> list[NodeView]:
    """Those blamed in the most groups come first. Raise DatabaseError."""
    since_ns, by_node = context.clock.now_ns() - days * _DAY_NS, defaultdict(list)
    for each in await context.database.run(store.count_blames, since_ns, scope):
        by_node[each.node].append(each)
    views = [_view(node, counts) for node, counts in by_node.items()]
    return sorted(views, key=lambda each: (-each.jobs, -each.findings, each.node))


def _view(node: str, counts: list[store.BlameCount]) -> NodeView:
    latest_first = sorted(counts, key=lambda each: -each.last_ns)
    groups, kinds = list(dict.fromkeys(each.group for each in latest_first)), Counter[str]()
    for each in counts:
        kinds[each.kind] += each.count
    return NodeView(
        node=node,
        findings=kinds.total(),
        kinds=dict(kinds.most_common()),
        jobs=len(groups),
        groups=groups[:_MAX_GROUPS_NAMED],
        last_ns=latest_first[0].last_ns,
    )
