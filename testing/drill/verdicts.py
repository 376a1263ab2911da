"""What `tailrace verify` says of a connector, as a second opinion."""

import orjson

from tailrace.testing.sandbox import Worker


def verify(worker: Worker, name: str, records: int) -> tuple[str, str | None]:
    """Its verdict, and what is amiss unless it has matched exactly that many records."""
    status, answer = worker.request("POST", f"/connectors/{name}/verify", {})
    if status != 200:
        return "refused", answer["message"]
    report = orjson.loads(answer.splitlines()[-1])
    if report.get("state") != "DONE":
        return "unfinished", str(report)
    if report["verdict"] == "ok" and report["totals"]["matched"] == records:
        return "ok", None
    counts = [f"{count:,} {what}" for what, count in report["totals"].items() if count]
    reasons = dict.fromkeys(each["why"] for each in report["unchecked"])
    verdict = "differs" if report["verdict"] == "ok" else report["verdict"]
    return verdict, "; ".join(
        [f"{records:,} were written, and it counts {', '.join(counts)}", *reasons]
    )
