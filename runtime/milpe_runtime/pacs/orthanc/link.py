"""The worker's end of the pipe to the plugin."""

import json
from multiprocessing.connection import Connection
from typing import Any


class OrthancError(Exception):
    """Orthanc refused a call. Its messages name no patient."""

    @property
    def is_missing(self) -> bool:
        return "unknown resource" in str(self).lower() or "inexistent item" in str(self).lower()


class OrthancGone(BaseException):
    """Orthanc has stopped. Like `SystemExit`, this is no fault of the image in hand."""


class Link:
    def __init__(self, descriptor: int) -> None:
        self._pipe = Connection(descriptor)

    def configuration(self) -> dict[str, Any]:
        """The plugin's first message."""
        section: dict[str, Any] = json.loads(self._pipe.recv_bytes())
        return section

    def call(self, call: str, uri: str = "", body: bytes = b"") -> bytes:
        try:
            self._pipe.send_bytes(json.dumps({"call": call, "uri": uri}).encode())
            self._pipe.send_bytes(body)
            error, answer = self._pipe.recv_bytes(), self._pipe.recv_bytes()
        except (EOFError, OSError):
            raise OrthancGone from None
        if error:
            raise OrthancError(error.decode())
        return answer

    def get_json(self, uri: str) -> Any:
        return json.loads(self.call("get", uri))
