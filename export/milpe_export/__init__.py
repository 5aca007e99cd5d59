"""`nn.Module`s in, a verified bundle out."""

from typing import TYPE_CHECKING

from milpe_runtime.lazy import lazy_names

if TYPE_CHECKING:
    from milpe_export.exporter import export_bundle
    from milpe_export.model import Model, PixelModel
    from milpe_export.verification import FidelityError, Validation

__all__ = ["FidelityError", "Model", "PixelModel", "Validation", "export_bundle"]
__getattr__ = lazy_names(
    __name__,
    FidelityError="verification",
    Model="model",
    PixelModel="model",
    Validation="verification",
    export_bundle="exporter",
)
