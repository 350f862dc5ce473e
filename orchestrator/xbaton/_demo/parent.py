"""A rank's side of its pipes to the demo.

It reports on stdout. A line on stdin tells it to hang, and it exits when stdin closes.
"""

import os
import sys
import threading


def say_ready() -> None:
    sys.stdout.write("ready\n")
    sys.stdout.flush()


def follow_parent() -> threading.Event:
    """Exit when the demo does. Return an event that is set once this rank is to hang."""
    must_hang = threading.Event()

    def watch() -> None:
        for _ in sys.stdin:
            must_hang.set()
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
    return must_hang
