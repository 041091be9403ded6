from sidecar.schemas.folder import SchemaFolder


class Store:
    """A registry whose contents a test can replace."""

    def __init__(self, *schemas):
        self.schemas, self.failure, self.calls = schemas, None, []

    def subject(self, topic, side):
        return f"{topic}-{side}"

    async def fetch(self, ref):
        self.calls.append(ref)
        if self.failure:
            raise self.failure
        return SchemaFolder(self.schemas).find(ref)
