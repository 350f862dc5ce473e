"""What a limited token may see."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from xbaton._daemon.config.schema import Token
from xbaton_core.rpc.tenants import namespace_tenant, user_tenant


@dataclass(frozen=True, slots=True)
class Scope:
    """A group, with its sessions and schedules, is in the scope if any one field admits it."""

    tenants: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    prefixes: tuple[str, ...] = ()
    """How the names of the jobs of a `per_job` group begin."""

    @classmethod
    def of(cls, token: Token, parents: Collection[str]) -> Self | None:
        """Return None for a token without limits. `parents` are the groups with `per_job`."""
        if not (token.namespaces or token.users or token.groups):
            return None
        tenants = [*map(namespace_tenant, token.namespaces), *map(user_tenant, token.users)]
        prefixes = [f"{name}." for name in token.groups if name in parents]
        return cls(tuple(sorted(tenants)), tuple(sorted(token.groups)), tuple(sorted(prefixes)))

    def covers(self, group: str | None, tenant: str | None) -> bool:
        is_named = group in self.groups or (group or "").startswith(self.prefixes)
        return is_named or tenant in self.tenants
