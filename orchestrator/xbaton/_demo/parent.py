"""A rank's side of its pipes to the demo: it reports on stdout, and exits when stdin closes."""

import os
import sys
import threading


def say_ready() -> None:
    sys.stdout.write("ready\n")
    sys.stdout.flush()


def exit_with_parent() -> None:
    def watch() -> None:
        sys.stdin.read()
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
