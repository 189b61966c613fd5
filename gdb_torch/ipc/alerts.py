"""The one-byte messages that the debugger's small helper processes write to it."""

import signal

# From the hang watch: nothing has moved, or the system does not let it look.
STUCK, CANNOT_READ = b"SD"

# From a signal witness: the number of one of these signals, with one of the marks below added.
FORWARDED_SIGNALS = (signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM)
SENT_TO_GROUP, SENT_TO_ALL = 0x40, 0x80
