"""Writing a timeline for Perfetto or Chrome. The file's name chooses the format."""

import gzip
import io
from pathlib import Path

from xbaton_core.files import PendingFile
from xbaton_xspace._exporting.timeline import Timeline

PERFETTO = (".pftrace", ".perfetto-trace")
CHROME = (".json.gz", ".json")


def export(timeline: Timeline, path: Path) -> None:
    from xbaton_xspace._exporting import chrome, perfetto  # NumPy loads slowly.

    encode = perfetto.encode if path.name.endswith(PERFETTO) else chrome.encode
    with PendingFile(path) as pending:
        if path.suffix == ".gz":
            packed = gzip.GzipFile("", "wb", compresslevel=3, fileobj=pending.file, mtime=0)
            with io.BufferedWriter(packed, 1 << 20) as output:
                output.writelines(encode(timeline))
        else:
            pending.file.writelines(encode(timeline))
        pending.publish(durable=False)
