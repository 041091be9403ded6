"""A small Avro record that tests send when the schema is not what they are about."""

import asyncio
import json

import aiohttp


def tally_schema(*extra_fields, name="Tally"):
    fields = [{"name": "count", "type": "int"}]
    fields += [{"name": field, "type": "string", "default": field} for field in extra_fields]
    return json.dumps({"type": "record", "name": name, "fields": fields})


def tallies(*counts, **envelope):
    return {"records": [{"key": f"k{count}", "value": {"count": count}} for count in counts], **envelope}


def texts(*values, **record_fields):
    return {"valueFormat": "string", "records": [{"value": value, **record_fields} for value in values]}


def schema_id(message):
    return int.from_bytes(message.value()[1:5], "big")


def values(kafka, topic, **options):
    return [message.value().decode() for message in kafka.read(topic, **options)]


def post_together(sidecar, requests, concurrency=200):
    """Each request is a path, a body and perhaps headers. Gives each one's status and JSON."""

    async def run():
        async with aiohttp.ClientSession(
            sidecar.url, connector=aiohttp.TCPConnector(limit=concurrency)
        ) as http:

            async def post(path, body, headers=None):
                async with http.post(path, json=body, headers=headers) as response:
                    return response.status, await response.json()

            return await asyncio.gather(*(post(*request) for request in requests))

    return asyncio.run(run())


def metric(sidecar, sample):
    lines = sidecar.request("GET", "/metrics").text.splitlines()
    return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(sample))
