"""When training stops, and which epoch it keeps."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Epoch:
    training_loss: float
    validation_loss: float
    validation_auroc: float
    seconds: float
    """Since training began."""


class Stopping:
    """Waits `patience` epochs for a better validation AUROC."""

    def __init__(self, patience: int) -> None:
        self.patience, self.history = patience, list[Epoch]()
        self.best = self._last_gain = 0

    def record(self, epoch: Epoch) -> None:
        self.history.append(epoch)
        best = self.history[self.best]
        if self._earns_time(epoch, best):
            self._last_gain = len(self.history) - 1
        if self._is_better(epoch, best):
            self.best = len(self.history) - 1

    @property
    def is_done(self) -> bool:
        return len(self.history) - 1 - self._last_gain >= self.patience

    def merit(self, epoch: Epoch) -> tuple[float, float]:
        """A small split often reaches the same AUROC twice; the loss then decides."""
        return epoch.validation_auroc, -epoch.validation_loss

    def _is_better(self, epoch: Epoch, best: Epoch) -> bool:
        return self.merit(epoch) >= self.merit(best)

    def _earns_time(self, epoch: Epoch, best: Epoch) -> bool:
        """AUROC is noise until the model starts to learn, so a falling loss counts too."""
        is_learning = epoch.validation_loss < 0.999 * min(it.validation_loss for it in self.history[:-1] or [epoch])
        return epoch.validation_auroc > best.validation_auroc or (is_learning and best.validation_auroc < 1)


class ByLikelihood(Stopping):
    """For partial labels. False candidates are noise to an AUROC, but not to the candidates' total probability."""

    def merit(self, epoch: Epoch) -> tuple[float, float]:
        return -epoch.validation_loss, epoch.validation_auroc
