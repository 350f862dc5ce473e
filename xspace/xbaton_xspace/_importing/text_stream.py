"""Reading a file's text in blocks, whether or not it is gzipped, in any UTF encoding."""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from xbaton_xspace._errors import TraceError, refusing_unreadable
from xbaton_xspace._format.file_types import GZIP_BOMB, GZIP_MAGIC, MAX_GZIP_RATIO

BLOCK_BYTES = 128 * 1024
_UNCHECKED_BYTES = 32 << 20

_UNDECODED = re.compile("[\udc80-\udcff]")


class TextStream:
    def __init__(self, file: io.BufferedReader) -> None:
        self._file = file
        self.invalid_bytes = 0
        """How many bytes were not UTF-8, and became U+FFFD."""
        self.is_cut_off = False
        """Whether gzip data ended early."""

    def __iter__(self) -> Iterator[str]:
        is_gzipped = self._file.peek(2).startswith(GZIP_MAGIC)
        blocks = self._unpacked() if is_gzipped else iter(lambda: self._file.read(BLOCK_BYTES), b"")
        first = next(blocks, b"")
        encoding = json.detect_encoding(first)
        errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
        decoder = codecs.getincrementaldecoder(encoding)(errors)
        for block in chain([first], blocks):
            text = decoder.decode(block)
            if _has_surrogates(text):
                text, replaced = _UNDECODED.subn("\ufffd", text)
                self.invalid_bytes += replaced
            yield text

    def _unpacked(self) -> Iterator[bytes]:
        try:
            with gzip.GzipFile(fileobj=self._file) as packed:
                # At a cut-off end, `read` would lose the bytes that it had already unpacked.
                while block := packed.read1(BLOCK_BYTES):
                    if packed.tell() > max(_UNCHECKED_BYTES, MAX_GZIP_RATIO * self._file.tell()):
                        raise TraceError(GZIP_BOMB)
                    yield block
        except EOFError:
            self.is_cut_off = True
        except (gzip.BadGzipFile, zlib.error) as error:
            raise TraceError(f"its gzip data is damaged ({error}); copy it again") from None


def _has_surrogates(text: str) -> bool:
    """Find out by encoding, which is several times quicker than a search."""
    try:
        if not text.isascii():
            text.encode()
    except UnicodeEncodeError:
        return True
    return False


@contextmanager
def open_text(path: Path) -> Iterator[TextStream]:
    with refusing_unreadable():
        file = path.open("rb")
    with file:
        yield TextStream(file)
