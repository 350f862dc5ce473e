"""Measures the figures in docs/performance.md.

Every module here is a benchmark, unless it is listed in `_HELPERS`. Each takes its sizes from
`measuring.sized`, so that CI can run it in seconds.
"""

import pkgutil

_HELPERS = {
    "__main__",
    "bare_stream",
    "findings_real",
    "fleet",
    "hooked_job",
    "kineto_job",
    "measuring",
    "recorded_histories",
    "recorded_job",
    "replaying",
    "stand_ins",
}


def names() -> list[str]:
    """List the benchmarks, each of which runs as `python -m benchmarks.NAME`."""
    return sorted({module.name for module in pkgutil.iter_modules(__path__)} - _HELPERS)
