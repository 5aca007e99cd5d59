"""The plugin's child process. It follows Orthanc's changes, and scores each new image once."""

import fcntl
import json
import os
import resource
import signal
import sys
import time
import warnings
from contextlib import suppress
from pathlib import Path

from milpe_runtime.bench.host import process_memory_mb
from milpe_runtime.errors import MilpeError
from milpe_runtime.pacs.orthanc.config import Config
from milpe_runtime.pacs.orthanc.forwarding import forward
from milpe_runtime.pacs.orthanc.ledger import STATUSES, Entry, Ledger
from milpe_runtime.pacs.orthanc.link import Link, OrthancError, OrthancGone
from milpe_runtime.pacs.processing import FAILED, SKIPPED, Outcome, process
from milpe_runtime.pacs.results import to_bytes
from milpe_runtime.predictor import Predictor

OUTCOME_METADATA = 3927  # Orthanc leaves the numbers from 1024 to its users
_CHANGES_A_PAGE = 1000
_FAILURES_IN_A_ROW = 5
_QUARANTINED = "quarantined"


class Worker:
    def __init__(self, link: Link, config: Config, ledger: Ledger, predictor: Predictor) -> None:
        self._link, self._config, self._ledger, self._predictor = link, config, ledger, predictor
        self._counts = {status: ledger.count(status) for status in STATUSES[1:]}  # too slow to recount for each image
        self._failures_in_a_row, self._last_seconds = 0, 0.0

    def run(self) -> None:
        if self._link.get_json("/changes?last")["Last"] < self._ledger.cursor:
            self._ledger.advance(0)  # Orthanc's database was emptied or restored, and its numbers start again
        self._report("status")
        while True:
            has_read_all = self._read_changes()
            if image := self._ledger.next_image():
                self._attempt(image)
            if self._config.forward_to:
                forward(self._link, self._ledger, self._config.forward_to, self._config.retry_s)
            self._report("wait" if has_read_all and not image else "status")

    def _read_changes(self) -> bool:
        page = self._link.get_json(f"/changes?since={self._ledger.cursor}&limit={_CHANGES_A_PAGE}")
        if changes := page["Changes"]:
            new = (it for it in changes if it["ChangeType"] == "NewInstance" and it["Date"] >= self._config.since)
            self._ledger.advance(changes[-1]["Seq"], ((it["ID"], it["Seq"]) for it in new))
        return bool(page["Done"])

    def _attempt(self, image: Entry) -> None:
        started, attempts = time.perf_counter(), image.attempts + 1
        if image.attempts >= self._config.attempts:
            why = (
                "it stopped the worker, or ran out of time,"
                if image.note == _QUARANTINED
                else "it could not be finished"
            )
            return self._finish(
                image, Outcome(FAILED, image.note or "error", f"{why} in {image.attempts} attempts"), [], started
            )
        # Written first, so that it stands if this image kills the process.
        self._ledger.record_attempts(image.instance, attempts, _QUARANTINED)
        try:
            outcome = self._process(image.instance)
            stored = [json.loads(self._link.call("post", "/instances", to_bytes(it)))["ID"] for it in outcome.results]
            return self._finish(image, outcome, stored, started)
        except OrthancGone:
            self._ledger.record_attempts(image.instance, image.attempts, image.note)
            raise
        except Exception as error:  # only its type is kept, as a library's message can quote the header
            delay = self._config.retry_s * 6**image.attempts if attempts < self._config.attempts else 0
            self._ledger.record_attempts(image.instance, attempts, type(error).__name__, delay)
            self._failures_in_a_row += 1
            return None

    def _process(self, instance: str) -> Outcome:
        with suppress(OrthancError):  # most of an archive can be turned away without reading a file
            sop_class = self._link.call("get", f"/instances/{instance}/metadata/SopClassUid").decode()
            if decision := self._config.rules.decide_by_class(sop_class):
                return Outcome(SKIPPED, *decision)
        try:
            source = self._link.call("get", f"/instances/{instance}/file")
        except OrthancError as error:
            if error.is_missing:
                return Outcome(SKIPPED, "deleted", "it was deleted before its turn")
            raise
        return process(source, self._predictor, self._config.rules)

    def _finish(self, image: Entry, outcome: Outcome, stored: list[str], started: float) -> None:
        seconds = round(time.perf_counter() - started, 3)
        about = {"explanation": outcome.explanation, "model": self._predictor.bundle.id, "seconds": seconds}
        if outcome.reason != "sop-class":  # a write for each slice of a CT would slow its sender
            with suppress(OrthancError):
                note = json.dumps({"status": outcome.status, "reason": outcome.reason, **about, "results": stored})
                self._link.call("put", f"/instances/{image.instance}/metadata/{OUTCOME_METADATA}", note.encode())
        to_forward = stored if self._config.forward_to else []
        self._ledger.finish(
            image.instance, outcome.status, outcome.reason, to_forward, **about, probabilities=outcome.probabilities
        )
        self._counts[outcome.status] += 1
        if outcome.status != SKIPPED:
            self._failures_in_a_row = self._failures_in_a_row + 1 if outcome.status == FAILED else 0
            self._last_seconds = seconds

    def _report(self, call: str) -> None:
        live = {"pending": self._ledger.count("pending"), "failed": self._ledger.count(FAILED)}
        metrics = (
            self._counts | live | {"to_forward": self._ledger.count_to_forward(), "last_seconds": self._last_seconds}
        )
        is_failing = self._failures_in_a_row >= _FAILURES_IN_A_ROW
        status = {
            "problem": f"the last {self._failures_in_a_row} attempts failed" if is_failing else None,
            "model": self._predictor.bundle.id,
            "engine": str(self._predictor.variant),
            "pid": os.getpid(),
            "metrics": metrics | {"up": 1, "memory_mb": process_memory_mb("VmRSS") or 0},
        }
        self._link.call(call, body=json.dumps(status).encode())


def main(descriptor: int) -> None:
    warnings.simplefilter("ignore")  # pydicom's quote the header, and this process writes to Orthanc's log
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for Orthanc, which then closes the pipe
    os.nice(10)  # senders come first
    link = Link(descriptor)
    config = Config.of(link.configuration())
    (state := Path(config.state)).mkdir(mode=0o700, parents=True, exist_ok=True)
    fcntl.flock(os.open(state, os.O_RDONLY), fcntl.LOCK_EX)  # a killed Orthanc's worker may still be finishing
    choices = {name: getattr(config, name) for name in ("engine", "precision", "device", "threads")}
    with Predictor(config.bundle, **choices) as predictor:
        if predictor.variant.device == "cpu":  # CUDA maps far more than it uses
            cap = int(((process_memory_mb("VmData") or 0) + config.memory_mb) * 1e6)
            with suppress(ValueError):  # the host's own limit is lower
                resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
        Worker(link, config, Ledger(state), predictor).run()


if __name__ == "__main__":
    try:
        main(int(sys.argv[1]))
    except OrthancGone:
        pass
    except MilpeError as error:
        sys.exit(f"milpe: {error}")
