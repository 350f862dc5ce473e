"""Every query, under one name. Each function is one transaction, to pass to `Database.run`."""

from xbaton._daemon.db.store.analyses import *  # noqa: F403
from xbaton._daemon.db.store.findings import *  # noqa: F403
from xbaton._daemon.db.store.incidents import *  # noqa: F403
from xbaton._daemon.db.store.jobs import *  # noqa: F403
from xbaton._daemon.db.store.replicas import *  # noqa: F403
from xbaton._daemon.db.store.runs import *  # noqa: F403
from xbaton._daemon.db.store.schedules import *  # noqa: F403
from xbaton._daemon.db.store.scopes import *  # noqa: F403
from xbaton._daemon.db.store.sessions import *  # noqa: F403
from xbaton._daemon.db.store.step_times import *  # noqa: F403
