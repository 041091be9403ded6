import pytest

from tests.pipeline.fakes import pipeline_over
from tests.services.redis import Redis


@pytest.fixture
def redis():
    with Redis() as service:
        yield service


@pytest.fixture
async def start():
    """Takes the arguments of `pipeline_over`. `stop` on the result lets go of its stores."""
    running = []

    async def stop(pipeline):
        running.remove(pipeline)
        await pipeline.state.close()

    def start(*arguments, **settings):
        running.append(pipeline := pipeline_over(*arguments, **settings))
        pipeline.stop = lambda: stop(pipeline)
        return pipeline

    yield start
    for pipeline in list(running):
        await stop(pipeline)
