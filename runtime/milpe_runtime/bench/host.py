"""The hardware and versions that a measurement was made with."""

import platform
import re
from contextlib import suppress
from importlib import metadata
from itertools import count
from pathlib import Path
from typing import Any

from milpe_runtime import __version__
from milpe_runtime.concurrency import usable_cores
from milpe_runtime.errors import EngineError

_LIBRARIES = re.compile(
    r"numpy|opencv.*|onnxruntime.*|openvino|torch|timm|pydicom|cuda.bindings|tensorrt(.rtx|.cu\d+)?"
)
_INSTRUCTIONS = ("avx2", "avx512f", "avx_vnni", "avx512_vnni", "avx512_bf16", "amx_tile", "asimddp")


def describe_host() -> dict[str, Any]:
    installed = {package.name: package.version for package in metadata.distributions() if package.name}
    return {
        "cpu": _proc_field("cpuinfo", "model name") or platform.processor(),
        "cores": usable_cores(),
        "instructions": cpu_instructions(),
        "gpus": _gpus(),
        "system": f"{platform.system()} {platform.machine()}",
        "versions": {"milpe": __version__, "python": platform.python_version()}
        | {name: version for name, version in sorted(installed.items()) if _LIBRARIES.fullmatch(name)},
    }


def cpu_instructions() -> list[str]:
    """Those that matter to inference. Linux only."""
    flags = (_proc_field("cpuinfo", "(?:flags|Features)") or "").split()
    return [name for name in _INSTRUCTIONS if name in flags]


def peak_memory_mb() -> float | None:
    """`getrusage` will not do: a child inherits its parent's peak."""
    return process_memory_mb("VmHWM")


def process_memory_mb(field: str) -> float | None:
    """Linux only."""
    size = _proc_field("self/status", field)
    return int(size.split()[0]) * 1024 / 1e6 if size else None


def _gpus() -> list[str]:
    found: list[str] = []
    with suppress(ImportError, EngineError):
        from milpe_runtime.engines.cuda.api import describe_gpu, require_gpu

        for index in count():
            require_gpu(index)
            found.append(describe_gpu(index))
    return found


def _proc_field(file: str, name: str) -> str | None:
    path = Path("/proc", file)
    match = re.search(rf"^{name}\s*:\s*(.+)$", path.read_text(), re.MULTILINE) if path.exists() else None
    return match[1] if match else None
