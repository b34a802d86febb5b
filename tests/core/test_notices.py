"""The signals that a scheduler sends to each of a job's processes."""

import os
import signal

import pytest

from runner.core import signals
from runner.core.workers import Worker

pytestmark = pytest.mark.skipif(os.name != "posix", reason="Windows has no such signals")


def echoes(parent):
    for message in parent.messages():
        parent.connection.send((message, signal.pthread_sigmask(signal.SIG_BLOCK, [])))


def test_a_worker_with_its_own_session_outlives_them_from_its_first_instant():
    worker = Worker(echoes, start_new_session=True)
    for message in ("starting", "at work"):
        for number in (signal.SIGTERM, *signals.NOTICES):
            worker.process.send_signal(number)
        worker.send(message)
        assert worker.connection.recv() == (message, set())
    assert worker.close(None) == "exited with status 0"


def test_a_programs_own_use_of_a_notice_stays_and_can_be_put_off():
    heard, interrupts = [], signals.Interrupts()
    before = signal.signal(signal.SIGUSR1, lambda number, frame: heard.append(number))
    try:
        with interrupts.held():
            with signals.notices_put_off() as notices:
                signal.raise_signal(signal.SIGUSR1)
                assert (notices, heard) == ([signal.SIGUSR1], [])
            assert (heard, interrupts.pending) == ([signal.SIGUSR1], 0)
            signal.raise_signal(signal.SIGUSR2)
            assert interrupts.pending == signal.SIGUSR2
        assert signal.getsignal(signal.SIGUSR2) == signal.SIG_DFL
    finally:
        signal.signal(signal.SIGUSR1, before)
