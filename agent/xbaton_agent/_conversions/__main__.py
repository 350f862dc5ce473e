"""The child: `MODULE DESCRIPTORS ARGUMENTS`, the last two in JSON. It writes to stdout."""

import json
import os
import sys
from importlib import import_module
from pathlib import Path

from xbaton_xspace._errors import TraceError

conversion, descriptors, arguments = sys.argv[1:]
os.nice(10)
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Or NumPy starts a thread on each of the job's cores.
paths = {name: Path(f"/proc/self/fd/{each}") for name, each in json.loads(descriptors).items()}
module = import_module(f"{__package__}.{conversion}")
try:
    with os.fdopen(sys.stdout.fileno(), "wb", closefd=False) as output:
        module.convert(output, **paths, **json.loads(arguments))
except TraceError as error:
    sys.exit(str(error))
