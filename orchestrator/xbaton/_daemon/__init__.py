"""`xbaton serve`: the same engine, left running, with an API, schedules and a history."""
