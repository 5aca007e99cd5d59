"""Finds the installed TensorRT product, and collects what it logs."""

import logging
from collections import deque
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from milpe_runtime.errors import EngineError, first_line

logger = logging.getLogger(__name__)

# Each major version has removed part of the API, so only the one that milpe is written for is taken.
_PRODUCTS = {"tensorrt": ("TensorRT", 11, "tensorrt-cu13"), "tensorrt_rtx": ("TensorRT-RTX", 1, "tensorrt-rtx")}


class Library:
    def __init__(self, api: Any, name: str) -> None:
        self.api, self.name = api, name
        self.is_rtx = name == _PRODUCTS["tensorrt_rtx"][0]
        self.errors: deque[str] = deque(maxlen=20)
        errors, severities = self.errors, api.ILogger.Severity

        class Log(api.ILogger):  # type: ignore[misc]
            def log(self, severity: Any, message: str) -> None:
                if int(severity) <= int(severities.ERROR):
                    errors.append(message)
                logger.log(logging.WARNING if severity == severities.WARNING else logging.DEBUG, "%s", message)

        self.log = Log()  # TensorRT keeps the first logger it is given for the life of the process

    def __str__(self) -> str:
        return f"{self.name} {self.api.__version__}"

    def runtime(self) -> Any:
        return self.api.Runtime(self.log)

    def require(self, result: Any, doing: str) -> Any:
        """TensorRT reports a failure by returning False or None, and logs the cause."""
        if result is None or result is False:
            cause = f": {self.errors[0].strip()}" if self.errors else ""
            self.errors.clear()
            raise EngineError(f"{self.name} failed to {doing}{cause}")
        return result


@cache
def load_library() -> Library:
    """Full TensorRT, where both are installed."""
    for module, (name, major, package) in _PRODUCTS.items():
        if find_spec(module):
            install = f'run: pip install "{package}>={major},<{major + 1}"'
            try:
                api = import_module(module)
            except (ImportError, OSError) as error:
                raise EngineError(f"{name} does not load ({first_line(error)}); {install}") from error
            if not api.__version__.startswith(f"{major}."):
                raise EngineError(f"{name} {api.__version__} is installed, but milpe needs version {major}; {install}")
            return Library(api, name)
    raise EngineError('TensorRT is not installed; run: pip install "tensorrt-cu13>=11,<12", or "tensorrt-rtx>=1.7,<2"')
