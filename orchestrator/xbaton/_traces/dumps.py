"""Finding the dumps of PyTorch's flight recorder among the paths that a user names."""

import re
from collections.abc import Sequence
from pathlib import Path

from xbaton._traces.inputs import traces_at
from xbaton_core.status import SetupError
from xbaton_core.text import natural_key, printable
from xbaton_xspace._analysis.history.dumps import analyse_dumps
from xbaton_xspace._analysis.report import Report
from xbaton_xspace._errors import TraceError
from xbaton_xspace._importing.flight_recorder import Dump, may_be_dump, read_dump

# PyTorch puts the rank last. An ending such as .json or .pkl may follow.
_NAME = re.compile(r"(.*?)(\d{1,7})(\.[A-Za-z]+)?")


def find_dumps(paths: Sequence[Path]) -> list[Path]:
    """Return the dumps, or none if the paths hold traces, which say more."""
    files: list[Path] = []
    for path in paths:
        if not path.is_dir():
            files.append(path)
        elif traces_at(path):
            return []
        else:
            inside = (each for each in path.iterdir() if not each.name.startswith("."))
            files += sorted(inside, key=lambda each: natural_key(each.name))
    dumps = {path for path in files if may_be_dump(path)}
    # A file that is named like the dumps is one, and if it is damaged that must be said.
    prefixes = {name[1] for path in dumps if (name := _NAME.fullmatch(path.name))}
    alike = (path for path in files if (name := _NAME.fullmatch(path.name)) and name[1] in prefixes)
    wanted = {*dumps, *filter(Path.is_file, alike), *filter(Path.is_file, paths)} if dumps else ()
    return [path for path in dict.fromkeys(files) if path in wanted]


def report_on_dumps(paths: Sequence[Path]) -> Report:
    """Raise SetupError unless at least one can be read."""
    dumps: dict[int, tuple[str, Dump]] = {}
    failures = []
    for path in paths:
        try:
            dump = read_dump(path)
        except TraceError as error:
            failures.append(f"{printable(str(path))}: {error}")
            continue
        if not (name := _NAME.fullmatch(path.name)):
            raise SetupError(f"{path}: a dump does not hold its rank, so its name must end in that")
        if (rank := int(name[2])) in dumps:
            cause = f"{dumps[rank][0]} is a dump of rank {rank} too; name those of one hang only"
            raise SetupError(f"{path}: {cause}")
        dumps[rank] = printable(name[1] + name[2]), dump
    if not dumps:
        raise SetupError("\n".join(failures[:10]))
    return analyse_dumps(dumps, failures)
