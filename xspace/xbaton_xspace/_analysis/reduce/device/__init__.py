"""Where the time of a GPU or TPU goes."""
