"""Tickets, which stand in for a token where a browser downloads a file and can send no header.

A ticket is signed with the token that asked for it. So every replica can verify a ticket without
storing it, and revoking the token revokes its tickets.
"""

import hmac
import re

from xbaton._daemon.config.settings import Caller, Settings
from xbaton._session.timing import S

LIFE_S = 300


def issue(token: str, session_id: str, now_ns: int) -> str:
    return _signed(token, session_id, now_ns // S + LIFE_S)


def holder_of(ticket: str, session_id: str, settings: Settings, now_ns: int) -> Caller | None:
    match = re.fullmatch(r"([0-9]{1,12})\.[0-9a-f]{64}", ticket)
    if not match or (expiry_s := int(match[1])) * S < now_ns:
        return None
    for token, caller in settings.callers.items():
        if hmac.compare_digest(ticket, _signed(token, session_id, expiry_s)):
            return caller
    return None


def _signed(token: str, session_id: str, expiry_s: int) -> str:
    message = f"xbaton download {expiry_s} {session_id}".encode(errors="replace")
    return f"{expiry_s}.{hmac.new(token.encode(), message, 'sha256').hexdigest()}"
