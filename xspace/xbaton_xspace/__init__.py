"""Reading, aligning and merging XSpace files. Nothing here is public: use the `xbaton` command."""

__all__: list[str] = []
