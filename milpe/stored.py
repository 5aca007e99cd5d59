"""Opens a folder that may be a run or a bundle."""

from pathlib import Path
from typing import TYPE_CHECKING

from milpe_runtime.bundle import BUNDLE_FORMAT, Bundle
from milpe_runtime.errors import MilpeError
from milpe_runtime.storage import PathLike

if TYPE_CHECKING:
    from milpe.run import Run


def open_stored(folder: PathLike) -> "Run | Bundle":
    if Path(folder, BUNDLE_FORMAT.file).exists():
        return Bundle.open(folder)
    from milpe.run import RUN_FORMAT, Run  # imports torch, which a bundle does not need

    if not Path(folder, RUN_FORMAT.file).exists():
        raise MilpeError(
            f"{folder}: neither a run nor a bundle, as it has no {RUN_FORMAT.file} or {BUNDLE_FORMAT.file}"
        )
    return Run.open(folder)
