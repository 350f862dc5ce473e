"""A history's digest: everything that can be worked out without the other histories.

Ten minutes of 10,000 ranks are 800 MB, with ten million steps and samples. Merely reading those in
Python takes minutes. So each history is digested by itself, on its own host if possible, and a
diagnosis compares the digests.
"""

from xbaton_protos.history_pb2 import History
from xbaton_xspace._analysis.reduce.history.host import HostDigest, digest_host
from xbaton_xspace._analysis.reduce.history.process import ProcessDigest, digest_process
from xbaton_xspace._analysis.reduce.history.record import Record


class Digest(Record, frozen=True):
    start_ns: int
    taken_ns: int
    process: ProcessDigest | None
    host: HostDigest | None


def digest_of(history: History, session_sources: int) -> Digest:
    """The more sources a session has, the fewer step times each keeps for the report's plot.

    Raise TraceError if the history is damaged.
    """
    process, taken_ns = history.process, history.taken_at_ns
    return Digest(
        history.start_at_ns,
        taken_ns,
        digest_process(process, taken_ns, session_sources) if history.HasField("process") else None,
        digest_host(history.host) if history.HasField("host") else None,
    )
