"""Programs set these to steer the original round its faults. They change no result."""

SPCONV_USE_DIRECT_TABLE = True
