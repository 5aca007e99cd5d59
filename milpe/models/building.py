"""From a run's settings to its head."""

from pkgutil import resolve_name

from milpe.data.labels import Task
from milpe.models import AGGREGATORS, POSITIONS
from milpe.models.head import Calibrated, Head
from milpe.models.layout import Layout
from milpe.settings import AUTO_POSITIONS, Settings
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
    head = Head(settings.model, settings.position, width, outputs, settings.trunk or 0, layout, settings.model_options)
    return Calibrated(head, outputs, task.exclusive)


def reads_places(settings: Settings) -> bool:
    positions = AUTO_POSITIONS if settings.position == AUTO else [settings.position]
    return any(
        resolve_name(it).reads_places for it in (AGGREGATORS[settings.model], *map(POSITIONS.__getitem__, positions))
    )
