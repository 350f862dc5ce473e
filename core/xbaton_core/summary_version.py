"""The version of a trace's summary. It is here so that an idle agent need not import NumPy."""

# Raise it for any change to the fields of a source's profile, or to their meaning.
SUMMARY_VERSION = 2
