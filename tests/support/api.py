"""Shared by the tests of the daemon's API."""


def skipping_analyses(config):
    """Have each analysis time out at once. Otherwise every session would start a Python."""
    return {**config, "limits": {"max_analysis": "1ms", **config.get("limits", {})}}


def error_of(reply, status):
    """Check that a reply is an error with this status and the usual shape, and return it."""
    assert reply.status == status, reply.content
    assert set(reply.json["error"]) == {"code", "message", "fields"}
    return reply.json["error"]


def bearer(token):
    return {"Authorization": f"Bearer {token}"}
