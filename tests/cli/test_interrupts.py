import asyncio
import signal

import pytest

from sidecar.backends.interrupts import interrupt_deferred


def test_ctrl_c_waits_for_the_run_to_end():
    steps = []

    async def interrupted():
        signal.raise_signal(signal.SIGINT)
        await asyncio.sleep(0)
        steps.append("ended")

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with asyncio.Runner() as runner, pytest.raises(KeyboardInterrupt), interrupt_deferred():
            runner.run(interrupted())
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
    assert steps == ["ended"]
