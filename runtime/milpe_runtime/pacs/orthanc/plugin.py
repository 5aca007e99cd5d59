"""milpe's plugin for Orthanc. It keeps a worker process alive, and makes Orthanc's REST calls for it.

It imports the standard library alone: once NumPy is loaded here, POST /tools/reset kills Orthanc. It registers no
OnStoredInstance callback, which would deadlock with storing results.
"""

import json
import os
import socket
import subprocess
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import orthanc

_CONFIG = json.loads(orthanc.GetConfiguration())["Milpe"]
_TIME_LIMIT = _CONFIG.get("time_limit_s", 120)
_LOADING_LIMIT = 1800  # TensorRT may have to build its engines
_arrived, _stopping = threading.Event(), threading.Event()
_state: dict[str, Any] = {"status": None, "heard": 0.0, "restarts": 0, "worker": None}


def _answer(request: dict[str, Any], body: bytes) -> bytes:
    if request["call"] == "get":
        return bytes(orthanc.RestApiGet(request["uri"]))
    if request["call"] in ("post", "put"):
        return bytes((orthanc.RestApiPost if request["call"] == "post" else orthanc.RestApiPut)(request["uri"], body))
    _state["status"] = json.loads(body)
    for name, value in (_state["status"]["metrics"] | {"restarts": _state["restarts"]}).items():
        orthanc.SetMetricsValue(f"milpe_{name}", float(value), orthanc.MetricsType.DEFAULT)
    if request["call"] == "wait":
        _arrived.wait(1)
        _arrived.clear()
    return b""


def _serve(worker: "subprocess.Popen[bytes]", pipe: Connection) -> None:
    """Until the worker ends, or is silent for longer than its limit."""
    pipe.send_bytes(json.dumps(_CONFIG).encode())
    reply: tuple[bytes, ...] = ()
    while not _stopping.is_set():
        watchdog = threading.Timer(_TIME_LIMIT if _state["status"] else _LOADING_LIMIT, worker.kill)
        watchdog.start()
        try:
            for part in reply:
                pipe.send_bytes(part)
            request, body = json.loads(pipe.recv_bytes()), pipe.recv_bytes()
        finally:
            watchdog.cancel()
        _state["heard"] = time.monotonic()
        try:
            reply = b"", _answer(request, body)
        except (orthanc.OrthancException, ValueError) as error:
            reply = repr(error).encode(), b""


def _supervise() -> None:
    pause = 0.0
    while not _stopping.wait(pause):
        ours, theirs = socket.socketpair()
        command = [_CONFIG["python"], "-P", "-m", "milpe_runtime.pacs.orthanc.worker", str(theirs.fileno())]
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONHOME"}
        with suppress(EOFError, OSError), Connection(ours.detach()) as pipe:
            with theirs:
                _state["worker"] = subprocess.Popen(command, pass_fds=[theirs.fileno()], env=environment)
            _serve(_state["worker"], pipe)
        if worker := _state["worker"]:
            with suppress(subprocess.TimeoutExpired):
                worker.wait(5)  # it leaves by itself once its pipe is closed
            worker.kill()
            worker.wait()
        if not _stopping.is_set():
            orthanc.LogError(f"milpe: the worker ended ({worker.returncode if worker else 'it cannot start'})")
        pause = 0.0 if _state["status"] else min(2 * pause + 1, 60)
        _state.update(status=None, worker=None, restarts=_state["restarts"] + 1)
        orthanc.SetMetricsValue("milpe_up", 0.0, orthanc.MetricsType.DEFAULT)


def _on_change(change: Any, level: Any, resource: str) -> None:
    if change == orthanc.ChangeType.NEW_INSTANCE:
        _arrived.set()
    elif change == orthanc.ChangeType.ORTHANC_STARTED:
        _supervisor.start()
    elif change == orthanc.ChangeType.ORTHANC_STOPPED and _supervisor.is_alive():
        _stopping.set()
        _arrived.set()
        if not _state["status"] and (loading := _state["worker"]):
            loading.kill()
        _supervisor.join()


def _health(output: Any, uri: str, **request: Any) -> None:
    status, silence = _state["status"], time.monotonic() - _state["heard"]
    is_healthy = bool(status) and silence < _TIME_LIMIT / 2 + 1 and not status["problem"]
    report = {
        "healthy": is_healthy,
        "restarts": _state["restarts"],
        **(status or {"problem": "the worker is not ready"}),
    }
    body = json.dumps(report | {"silent_s": round(silence, 1) if status else None}).encode()
    if is_healthy:
        output.AnswerBuffer(body, "application/json")
    else:
        output.SendHttpStatus(503, body.decode(), len(body))


_supervisor = threading.Thread(target=_supervise)
orthanc.RegisterOnChangeCallback(_on_change)
orthanc.RegisterRestCallback("/milpe/health", _health)
