"""Asking an Access about a request, with no listener."""

import asyncio
from types import SimpleNamespace

import pytest
from multidict import CIMultiDict

from sidecar.dialects.statuses import STATUSES
from sidecar.errors import SidecarError


async def identify(access, headers=(), method="POST"):
    return await access.identify(SimpleNamespace(method=method, headers=CIMultiDict(headers)))


async def refusal(access, headers=(), method="POST"):
    with pytest.raises(SidecarError) as caught:
        await identify(access, headers, method)
    return caught.value


async def status(access, headers=(), method="POST"):
    try:
        await identify(access, headers, method)
    except SidecarError as error:
        return STATUSES[error.cause]
    return 200


async def until_status(expected, access, headers):
    async with asyncio.timeout(20):
        while await status(access, headers) != expected:
            await asyncio.sleep(0.02)
