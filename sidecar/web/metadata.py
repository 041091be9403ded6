"""The read-only topic, partition and cluster routes that Confluent's and Strimzi's producers call."""

from urllib.parse import quote as escape

import orjson
from aiohttp import web

from sidecar.core import Broker, Caller, Partition, Reply, TopicDetails
from sidecar.dialects.confluent_v2 import REPLY_TYPE, read_partition
from sidecar.errors import Cause, Refused, quote
from sidecar.web.access import Access
from sidecar.web.router import Target

# Clients require these links. What they lead to is administration, which we do not serve.
_RELATIONS = {
    "acls": "acls",
    "brokers": "brokers",
    "broker_configs": "broker-configs",
    "consumer_groups": "consumer-groups",
    "topics": "topics",
    "partition_reassignments": "topics/-/partitions/-/reassignment",
}


class Metadata:
    def __init__(self, broker: Broker, access: Access) -> None:
        self._broker = broker
        self._access = access

    async def topics(self, request: web.BaseRequest, target: Target, caller: Caller) -> Reply:
        return _v2(
            [name for name in await self._broker.topic_names() if self._access.may_write(caller, name)]
        )

    async def topic(self, request: web.BaseRequest, target: Target, caller: Caller) -> Reply:
        details = await self._details(target, caller)
        partitions = list(map(_partition, details.partitions))
        return _v2({"name": target.params["topic"], "configs": details.configs, "partitions": partitions})

    async def partitions(self, request: web.BaseRequest, target: Target, caller: Caller) -> Reply:
        return _v2(list(map(_partition, (await self._details(target, caller)).partitions)))

    async def partition(self, request: web.BaseRequest, target: Target, caller: Caller) -> Reply:
        partitions = (await self._details(target, caller)).partitions
        id = read_partition(target.params["partition"])
        for partition in partitions:
            if partition.id == id:
                return _v2(_partition(partition))
        raise Refused(
            f"the topic has partitions 0 to {len(partitions) - 1}, not {id}", Cause.UNKNOWN_PARTITION
        )

    async def clusters(self, request: web.BaseRequest, target: Target, caller: Caller) -> Reply:
        cluster = _cluster(request, await self._broker.cluster_id())
        metadata = {"self": _clusters_url(request), "next": None}
        return Reply(200, orjson.dumps({"kind": "KafkaClusterList", "metadata": metadata, "data": [cluster]}))

    async def cluster(self, request: web.BaseRequest, target: Target, caller: Caller) -> Reply:
        id, asked = await self._broker.cluster_id(), target.params["cluster"]
        if asked != id:
            raise Refused(f"there is no cluster {quote(asked)}; this one is {quote(id)}", Cause.UNKNOWN_ROUTE)
        return Reply(200, orjson.dumps(_cluster(request, id)))

    async def _details(self, target: Target, caller: Caller) -> TopicDetails:
        self._access.allow_topic(caller, target.params["topic"])
        return await self._broker.topic_details(target.params["topic"])


def _v2(answer: object) -> Reply:
    return Reply(200, orjson.dumps(answer), REPLY_TYPE)


def _partition(partition: Partition) -> dict[str, object]:
    replicas = [
        {"broker": broker, "leader": broker == partition.leader, "in_sync": broker in partition.in_sync}
        for broker in partition.replicas
    ]
    return {"partition": partition.id, "leader": partition.leader, "replicas": replicas}


def _clusters_url(request: web.BaseRequest) -> str:
    host = escape(request.headers.get("Host", "localhost"), safe=":[]", errors="replace")
    return f"{request.scheme}://{host}/v3/clusters"


def _cluster(request: web.BaseRequest, id: str) -> dict[str, object]:
    url = f"{_clusters_url(request)}/{escape(id, safe='')}"
    return {
        "kind": "KafkaCluster",
        "metadata": {"self": url, "resource_name": f"crn:///kafka={id}"},
        "cluster_id": id,
        "controller": {"related": f"{url}/brokers"},  # under KRaft, clients are not told which it is
    } | {name: {"related": f"{url}/{path}"} for name, path in _RELATIONS.items()}
