"""Sends results on to another PACS, through Orthanc's job queue, until they arrive."""

import json
from urllib.parse import quote

from milpe_runtime.pacs.orthanc.ledger import Ledger
from milpe_runtime.pacs.orthanc.link import Link, OrthancError

_AT_ONCE = 8
_LONGEST_PAUSE = 600


def forward(link: Link, ledger: Ledger, modality: str, retry_s: float) -> None:
    """One step for each result that is due. It never waits, so a slow destination does not hold up scoring."""
    for instance, attempts, job in ledger.due_to_forward(_AT_ONCE):
        try:
            state = (
                link.get_json(f"/jobs/{job}")["State"] if job else _start(link, ledger, modality, instance, attempts)
            )
        except OrthancError:  # a restart can lose a job
            state = "Failure"
        if state == "Success":
            ledger.forwarded(instance)
        elif state == "Failure":
            ledger.record_forwarding(
                instance, attempts + 1, None, min(retry_s * 2 ** min(attempts, 20), _LONGEST_PAUSE)
            )


def _start(link: Link, ledger: Ledger, modality: str, instance: str, attempts: int) -> str:
    try:
        link.call("get", f"/instances/{instance}")
    except OrthancError as error:
        if error.is_missing:  # it was deleted, so there is nothing left to send
            return "Success"
        raise
    request = json.dumps({"Resources": [instance], "Synchronous": False}).encode()
    job = json.loads(link.call("post", f"/modalities/{quote(modality, safe='')}/store", request))["ID"]
    ledger.record_forwarding(instance, attempts, job)
    return "Running"
