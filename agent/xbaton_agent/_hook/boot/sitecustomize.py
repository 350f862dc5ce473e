"""Python runs this as it starts, when this folder is on PYTHONPATH.

It attaches the process to its host's xbaton agent, then runs any sitecustomize that it shadows.
Pythons too old for the hook run this file too, so it uses only old syntax.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = "xbaton_agent"


def _attach() -> None:
    from importlib.machinery import PathFinder

    # Prefer the job's own copy of the package, since the rest of its xbaton must match that.
    folders = [*sys.path, os.path.join(_HERE, "lib"), os.path.join(_HERE, "..", "..", "..")]
    for folder in map(os.path.abspath, folders):
        if os.path.isdir(os.path.join(folder, _PACKAGE, "_hook")):
            break
    else:
        return
    _run(_PACKAGE, PathFinder.find_spec(_PACKAGE, [folder]))
    sys.modules[_PACKAGE].attach()


def _run_shadowed() -> None:
    from importlib.machinery import PathFinder

    # Only later entries, so that two copies of this file do not run each other for ever.
    entries = [os.path.abspath(entry) for entry in sys.path]
    later = entries[entries.index(_HERE) + 1 :] if _HERE in entries else entries
    _run("sitecustomize", PathFinder.find_spec("sitecustomize", [e for e in later if e != _HERE]))


def _run(name: str, spec: "ModuleSpec | None") -> None:
    if spec and spec.loader:
        from importlib.util import module_from_spec

        module = sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(module)


TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec

if sys.version_info >= (3, 9) and sys.platform == "linux" and _PACKAGE not in sys.modules:
    try:
        _attach()
    except Exception as error:
        sys.modules.pop(_PACKAGE, None)
        sys.stderr.write("xbaton: this process cannot be captured: " + repr(error) + "\n")
_run_shadowed()
