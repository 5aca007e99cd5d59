"""A folder sealed by a JSON file, which holds a format version and checksums of itself and the files it needs."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from milpe_runtime.errors import MilpeError
from milpe_runtime.storage import file_digest, json_digest, write_json


@dataclass(frozen=True)
class SealedFormat:
    kind: str
    version: int
    made_by: str
    error: type[MilpeError] = MilpeError

    @property
    def file(self) -> str:
        return f"{self.kind}.json"

    def write(self, folder: Path, fields: dict[str, Any], files: Iterable[str]) -> None:
        checksums = {name: file_digest(folder / name) for name in sorted(files)}
        content = {"format_version": self.version, **fields, "checksums": checksums}
        write_json(folder / self.file, {"id": json_digest(content), **content})

    def read(self, folder: Path) -> dict[str, Any]:
        """The fields, with `id` and `checksums`. Refuses the folder unless all of it is as it was written."""
        path = folder / self.file
        if not path.is_file():
            cause = f"has no {self.file}" if folder.is_dir() else "is no folder"
            raise self.error(f"{folder}: {cause}, so it is not a {self.kind}; `{self.made_by}` makes one")
        damaged = f"so the {self.kind} is damaged; copy it again, or make it again with `{self.made_by}`"
        try:
            content: dict[str, Any] = json.loads(path.read_bytes())
            if content["format_version"] > self.version:
                raise self.error(
                    f"{path}: has format version {content['format_version']}, newer than the {self.version} "
                    "that this release reads; upgrade milpe"
                )
            intact = content["id"] == json_digest({name: content[name] for name in content if name != "id"})
        except (ValueError, KeyError, TypeError):
            intact = False
        if not intact:
            raise self.error(f"{path}: is cut short or was edited, {damaged}")
        for name, checksum in content["checksums"].items():
            if not (folder / name).is_file():
                raise self.error(f"{folder / name}: is missing, {damaged}")
            if file_digest(folder / name) != checksum:
                raise self.error(f"{folder / name}: fails its checksum, {damaged}")
        del content["format_version"]
        return content
