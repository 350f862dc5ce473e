"""Code that xbaton's packages share. It is not public: use `xbaton` or `xbaton_agent`."""

__all__: list[str] = []
