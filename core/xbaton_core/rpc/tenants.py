"""A token for each tenant's agents: a Kubernetes namespace's, or a Slurm user's.

Whoever runs a job can read its agent's token, so one token for all agents would let any team
capture any other's jobs. Each tenant's token is derived from a key that no tenant has. So the
daemon stores no tokens, and every replica works out the same ones.
"""

import hmac

SECRET_PREFIX = "xbaton-tenant-"


def namespace_tenant(namespace: str) -> str:
    return f"namespace/{namespace}"


def user_tenant(user: str) -> str:
    return f"user/{user}"


def tenant_token(key: str, tenant: str) -> str:
    return hmac.new(key.encode(), tenant.encode(errors="replace"), "sha256").hexdigest()


def secret_name(key: str) -> str:
    """The name of the Secret with a namespace's token.

    A new key gives a new name, so that the daemon needs no right to read or change a Secret.
    """
    return SECRET_PREFIX + tenant_token(key, "secret name")[:8]
