"""A real OpenSearch."""

from tests.transfer.targets.base import Target


class OpenSearch(Target):
    slow = True

    def __init__(self, fixture, name):
        super().__init__(fixture, name)
        self.server = fixture("opensearch")
        self.config = {
            "target": "opensearch",
            "target.hosts": self.server.address,
            "target.tls": "false",
        }

    def read(self, table):
        self.server.request("POST", f"/{table}/_refresh")
        rows, after = [], {}
        while True:
            page = {"size": 10_000, "sort": ["_id"], **after}
            answer = self.server.request("POST", f"/{table}/_search", page)
            if not (hits := answer.get("hits", {}).get("hits")):
                return rows
            rows += [{"_id": hit["_id"], **hit["_source"]} for hit in hits]
            after = {"search_after": hits[-1]["sort"]}

    def create_index(self, table, settings=None, **properties):
        layout = {"settings": settings or {}, "mappings": {"properties": properties}}
        assert self.server.request("PUT", f"/{table}", layout)["acknowledged"]

    def create_narrow_table(self, table):
        self.create_index(table, id={"type": "long"}, amount={"type": "short"})

    def close(self):
        self.server.request("DELETE", f"/{self.name}*")
