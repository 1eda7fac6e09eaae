import signal

from corpus_assets.core.interrupts import insistent_interrupts, insisting_again


def test_a_step_handles_signals_only_within_the_command_line():
    theirs = signal.getsignal(signal.SIGTERM)
    with insisting_again():
        assert signal.getsignal(signal.SIGTERM) is theirs
    with insistent_interrupts():
        signal.signal(signal.SIGTERM, theirs)  # as Dagster puts in its own
        with insisting_again():
            assert signal.getsignal(signal.SIGTERM) is not theirs
    assert signal.getsignal(signal.SIGTERM) is theirs
