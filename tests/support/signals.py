import signal


def heed_ctrl_c():
    """For `preexec_fn`. A test run in a shell's background ignores SIGINT, and hands that down."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
