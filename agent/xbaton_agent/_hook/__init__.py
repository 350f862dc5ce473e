"""The part of xbaton that lives inside a job.

The hook runs on Python 3.9, imports only the standard library and what the job has loaded, and lets
none of its own errors reach the job. It avoids `typing`, which is slow to load, and uses `_socket`
and `_thread`, which load faster than `socket` and `threading` and which gevent does not patch.
"""
