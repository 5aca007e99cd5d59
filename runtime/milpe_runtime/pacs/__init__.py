"""DICOM in, DICOM results out. `process` is all that a PACS plugin needs; `orthanc` is one such plugin."""

from typing import TYPE_CHECKING

from milpe_runtime.lazy import lazy_names

if TYPE_CHECKING:
    from milpe_runtime.pacs.processing import Outcome, process
    from milpe_runtime.pacs.routing import Decision, Rules

__all__ = ["Decision", "Outcome", "Rules", "process"]
__getattr__ = lazy_names(__name__, Decision="routing", Outcome="processing", Rules="routing", process="processing")
