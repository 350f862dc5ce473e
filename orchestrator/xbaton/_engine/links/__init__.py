"""The coordinator's connections to its hosts: agents and bare profiler servers."""
