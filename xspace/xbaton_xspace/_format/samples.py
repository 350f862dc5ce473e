"""How a trace holds the Python stacks that the hook sampled, and the process's memory.

A sampled thread is a line of a host plane, and a flame chart: a frame is an event that lasts while
consecutive samples share that frame and all its callers. Stored traces hold these names.
"""

from xbaton_xspace._format.builder import HOST_PLANE

SAMPLES_PLANE = f"{HOST_PLANE} samples"
# Follows the thread's name in the name of its line.
SAMPLES_SUFFIX = " samples"
# A frame's stat: 0 for the job's own file, 1 for a package's, 2 for a framework's or Python's.
CODE_LEVEL = "code_level"
# A stat of the outermost frames of the thread that makes the steps, or else of the main thread.
# That thread's line comes first.
IS_MAIN = "is_main"
# An event without CODE_LEVEL, innermost on a sampled line, that lasts while the collector ran.
GARBAGE_COLLECTION = "garbage collection"
# A line with an event for each instant of sampling. One that waited for the GIL lasts that long.
SAMPLE_TIMES_LINE = "Sample times"
# Counters of a host plane, in bytes.
RESIDENT_MEMORY, DEVICE_MEMORY = "Resident memory", "Device memory"


def frame_name(function: str, file: str, line: int) -> str:
    return f"{function} ({file}:{line})"
