"""Simulated GPU jobs with faults of known cost, written as imported Kineto traces.

`cases.draw` picks a job (`jobs`) and a fault (`faults`) from a seed. `programs` lists what each
rank's host and streams do, `engine` works out when, and `writing` turns that into XSpaces.
Nothing here knows how the analysis works.
"""
