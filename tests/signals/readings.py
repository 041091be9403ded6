"""What an operator reads from a sidecar."""

import json

from prometheus_client.parser import text_string_to_metric_families


def counted(sidecar, topic):
    """A topic's records, by `outcome` or `outcome/cause`."""
    return {
        "/".join(filter(None, (sample.labels["outcome"], sample.labels.get("cause")))): sample.value
        for family in text_string_to_metric_families(sidecar.request("GET", "/metrics").text)
        for sample in family.samples
        if sample.name == "sidecar_records_total" and sample.labels["topic"] == topic
    }


def logged(sidecar, **fields):
    lines = map(json.loads, sidecar.log().split("\n")[:-1])
    return [line for line in lines if line.items() >= fields.items()]
