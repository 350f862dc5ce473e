"""Reading bearer tokens."""

import os
import re
from pathlib import Path

from xbaton_core.status import SetupError
from xbaton_core.text import decode

TOKEN_VARIABLE = "XBATON_TOKEN"
API_TOKEN_VARIABLE = "XBATON_API_TOKEN"


def read_token(path: Path | None, variable: str = TOKEN_VARIABLE) -> str | None:
    """Read the token from a file, or else from the environment."""
    if path is None:
        token, origin = os.environ.get(variable, "").strip(), variable
        if not token:
            return None
    else:
        try:
            token, origin = decode(path.read_bytes()).strip(), str(path)
        except OSError as error:
            raise SetupError(f"{path}: cannot read the token ({error.strerror})") from None
    if not re.fullmatch(r"[!-~]{1,4096}", token):
        raise SetupError(f"{origin}: a token is one word of printable ASCII, and this is not")
    return token
