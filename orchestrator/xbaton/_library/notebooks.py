"""Showing a page in a notebook's cell, apart from the notebook's own scripts and styles."""

import html
from collections.abc import Callable

from xbaton._library.errors import Error
from xbaton_core.text import format_bytes, printable

# The notebook stores every output, and sends it to the browser again with each save.
MAX_PAGE_BYTES = 16 * 10**6

# Without allow-same-origin, the page cannot reach the notebook or its kernel. Jupyter removes the
# frame from a notebook that is not trusted, and the text inside it then shows.
_FRAME = (
    '<div style="height: 720px; resize: vertical; overflow: hidden; padding-bottom: 10px">'
    '<iframe title="xbaton" sandbox="allow-scripts allow-downloads allow-popups '
    'allow-popups-to-escape-sandbox" style="width: 100%; height: 100%; '
    'box-sizing: border-box; border: 1px solid #8884; border-radius: 8px" '
    "srcdoc='{page}'>{text}</iframe></div>"
)
# Or a link within the page would be taken from the notebook's address, and load the notebook.
_BASE = '<base href="about:srcdoc">'


def cell_html(make_page: Callable[[], str], text: str) -> str:
    """Return the page in a frame, or else the result's `text` and why there is no page."""
    try:
        page = make_page()
    except Error as error:
        return _plain(text, printable(str(error)))
    if (size_bytes := len(page.encode())) > MAX_PAGE_BYTES:
        cause = f"its {format_bytes(size_bytes)} are too much for a notebook"
        return _plain(text, f'{cause}; write it to a file with .save("page.html")')
    # In an attribute only these two need escaping. `html.escape` would make the page far larger.
    attribute = page.replace("<head>", f"<head>{_BASE}", 1).replace("&", "&amp;")
    return _FRAME.format(page=attribute.replace("'", "&#39;"), text=html.escape(text))


def _plain(text: str, cause: str) -> str:
    return f"<pre>{html.escape(text)}\n  no page: {html.escape(cause)}</pre>"
