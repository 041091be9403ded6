import asyncio
from random import Random

from sidecar.web.report_writer import MAX_BACKLOG_BYTES, Backlog, ReportWriter


class SlowReader:
    def __init__(self):
        self.reading = asyncio.Event()
        self.read = []

    async def write(self, reports):
        await self.reading.wait()
        self.read.append(reports)

    async def write_eof(self):
        self.read.append(None)


async def test_a_full_backlog_pauses_only_the_stream_that_is_not_read():
    backlog, reader = Backlog(), SlowReader()
    stalled, other = ReportWriter(None, reader, backlog, 60), ReportWriter(None, SlowReader(), backlog, 60)
    sent = [Random(n).randbytes(MAX_BACKLOG_BYTES // 8) for n in range(9)]
    for reports in sent:
        await stalled.room()
        stalled.put(reports)
    await other.room()
    room = asyncio.create_task(stalled.room())
    await asyncio.wait([room], timeout=0.05)
    assert not room.done()
    reader.reading.set()
    await room
    await stalled.finish()
    assert (reader.read, backlog.size) == ([*sent, None], 0)
