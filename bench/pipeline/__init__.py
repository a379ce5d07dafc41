"""The work of `python -m paribus.bench data`. Nothing here imports torch, whose memory would hide that of `prepare`."""
