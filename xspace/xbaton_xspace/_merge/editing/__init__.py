"""The slower merge, which rewrites each source's events before the fast merge joins them."""
