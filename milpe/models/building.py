"""From a run's settings to its head."""

from pkgutil import resolve_name

from milpe.data.labels import Task
from milpe.models import AGGREGATORS, POSITIONS
from milpe.models.flat_images import SIDE, FlatImages
from milpe.models.head import Calibrated, Head
from milpe.models.layout import Layout
from milpe.settings import AUTO_POSITIONS, FLAT_IMAGES, Settings
from milpe_runtime.errors import MilpeError
from milpe_runtime.feature_files import BagFormat
from milpe_runtime.images.recipe import Recipe
from milpe_runtime.names import AUTO

_CELLS_ACROSS_COORDINATES, _LONGEST_LIST = 8, 64


def build_head(settings: Settings, task: Task, width: int, recipe: Recipe | None, bags: BagFormat) -> Calibrated:
    if recipe:
        layout = Layout(recipe.rows, recipe.columns)
    elif bags.has_coordinates:
        layout = Layout(_CELLS_ACROSS_COORDINATES, _CELLS_ACROSS_COORDINATES, has_coordinates=True)
    else:
        layout = Layout(1, min(bags.usual_size or _LONGEST_LIST, _LONGEST_LIST))
    outputs = len(task.outputs)
    extractor = FlatImages(settings.augment) if settings.extractor == FLAT_IMAGES else None
    if extractor and width != SIDE**2:
        raise MilpeError(f"the {FLAT_IMAGES} extractor takes instances of {SIDE**2} pixels, not {width}")
    parts = settings.trunk or 0, layout, settings.model_options, extractor
    head = Head(settings.model, settings.position, width, outputs, *parts)
    return Calibrated(head, outputs, task.exclusive)


def reads_places(settings: Settings) -> bool:
    positions = AUTO_POSITIONS if settings.position == AUTO else [settings.position]
    return any(
        resolve_name(it).reads_places for it in (AGGREGATORS[settings.model], *map(POSITIONS.__getitem__, positions))
    )
