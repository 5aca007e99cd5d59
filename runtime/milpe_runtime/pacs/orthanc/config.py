"""The `Milpe` section of Orthanc's configuration, and a whole configuration to start from."""

import json
import secrets
import shutil
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from milpe_runtime.bundle import Bundle
from milpe_runtime.errors import MilpeError
from milpe_runtime.names import AUTO
from milpe_runtime.pacs.routing import Rules
from milpe_runtime.storage import PathLike, new_folder, write_json

CONFIG_FILE = "orthanc.json"
_TIME = "%Y%m%dT%H%M%S"  # as Orthanc dates its changes
_PYTHON_PLUGIN = "/usr/share/orthanc/plugins/libOrthancPython.so"


@dataclass(frozen=True)
class Config:
    python: str
    bundle: str
    state: str
    since: str
    """Images that were stored before this time, in UTC, are left alone. If it is empty, none are."""
    rules: Rules = field(default_factory=Rules)
    forward_to: str | None = None
    """A key of Orthanc's DicomModalities."""
    time_limit_s: float = 120
    attempts: int = 4
    retry_s: float = 5
    memory_mb: int = 4096
    engine: str = AUTO
    precision: str = AUTO
    device: str = AUTO
    threads: int | None = None

    @classmethod
    def of(cls, section: dict[str, Any]) -> Self:
        try:
            config = replace(cls(**section), rules=Rules(**section.get("rules", {})))
            if config.since and datetime.strptime(config.since, _TIME).strftime(_TIME) != config.since:
                raise ValueError("since must be like 20270131T235959")
            if min(config.time_limit_s, config.attempts, config.retry_s, config.memory_mb) <= 0:
                raise ValueError("its limits must be above 0")
        except (TypeError, ValueError) as error:
            raise MilpeError(f"the Milpe section is wrong: {str(error).rpartition('() ')[2]}") from None
        return config

    @classmethod
    def read(cls, path: PathLike) -> Self:
        """From a configuration file, or the folder that `init` wrote."""
        file = Path(path, CONFIG_FILE) if Path(path).is_dir() else Path(path)
        try:
            return cls.of(json.loads(file.read_bytes())["Milpe"])
        except (ValueError, KeyError, TypeError):
            raise MilpeError(f"{file}: not plain JSON with a Milpe section") from None
        except MilpeError as error:
            raise MilpeError(f"{file}: {error}") from None


def init(
    bundle: PathLike,
    folder: PathLike,
    *,
    senders: Sequence[str] = ("STORESCU@127.0.0.1",),
    forward_to: str | None = None,
    archive: bool = False,
    dicom_port: int = 4242,
    http_port: int = 8042,
) -> Path:
    """Write a folder with the plugin and a configuration that lets only `senders` store, and no one query."""
    opened, folder = Bundle.open(bundle), Path(folder).resolve()
    if not opened.recipe:
        raise MilpeError(f"{bundle}: takes ready features, not images")
    if folder.exists() and any(folder.iterdir()):  # it may hold Orthanc's images, so there is no --overwrite
        raise MilpeError(f"{folder}: already exists; edit its {CONFIG_FILE}, or choose another name")
    peers = {f"sender{index}": _peer(it) | {"AllowStore": True} for index, it in enumerate(senders, start=1)}
    if forward_to:
        peers["destination"] = _peer(forward_to)
    since = "" if archive else datetime.now(UTC).strftime(_TIME)
    section = Config(
        sys.executable,
        str(opened.folder.resolve()),
        str(folder / "state"),
        since,
        forward_to=forward_to and "destination",
    )
    settings = {
        "Name": "milpe",
        "StorageDirectory": str(folder / "storage"),
        "IndexDirectory": str(folder / "storage"),
        "HttpPort": http_port,
        "RemoteAccessAllowed": False,
        "AuthenticationEnabled": True,
        "RegisteredUsers": {"admin": secrets.token_urlsafe(18)},
        "DicomAet": "MILPE",
        "DicomPort": dicom_port,
        "DicomCheckModalityHost": True,
        **{f"DicomAlwaysAllow{request}": False for request in ("Store", "Find", "Get", "Move")},
        "DicomModalities": peers,
        "Plugins": [_PYTHON_PLUGIN],
        "PythonScript": str(folder / "milpe_plugin.py"),
        "Milpe": asdict(section),
    }
    with new_folder(folder, CONFIG_FILE) as draft:
        draft.chmod(0o700)  # for the password, and the images to come
        shutil.copy(Path(__file__).with_name("plugin.py"), draft / "milpe_plugin.py")
        write_json(draft / CONFIG_FILE, settings)
    return folder / CONFIG_FILE


def _peer(address: str) -> dict[str, Any]:
    title, _, place = address.rpartition("@")
    host, _, port = place.partition(":")
    if not (0 < len(title) <= 16 and host and (port or "1").isdecimal() and 0 < int(port or 1) < 2**16):
        raise MilpeError(f"{address!r} is not AET@HOST or AET@HOST:PORT")
    denied = {f"Allow{request}": False for request in ("Store", "Find", "Get", "Move")}
    return {"AET": title, "Host": host, "Port": int(port or 104), **denied}
