"""Choosing a viewer's format by a file's name, and writing the file."""

import gzip
import io
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from xbaton_core.files import PendingFile
from xbaton_xspace._exporting import chrome, perfetto
from xbaton_xspace._exporting.timeline import Timeline

PERFETTO = (".pftrace", ".perfetto-trace")
CHROME = (".json.gz", ".json")


def export(timeline: Timeline, path: Path) -> None:
    encode = perfetto.encode if path.name.endswith(PERFETTO) else chrome.encode
    with PendingFile(path) as pending:
        with ExitStack() as closing:
            output: BinaryIO = pending.file
            if path.suffix == ".gz":
                packed = gzip.GzipFile("", "wb", compresslevel=3, fileobj=output, mtime=0)
                output = closing.enter_context(io.BufferedWriter(packed, 1 << 20))
            output.writelines(encode(timeline))
        pending.publish(durable=False)
