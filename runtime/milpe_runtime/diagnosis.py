"""Which engines work on this host, and what keeps each other from it."""

from dataclasses import asdict
from typing import Any

from milpe_runtime import engines
from milpe_runtime.bench.host import describe_host


def doctor() -> dict[str, Any]:
    """The host, and for each variant its `library` or its `obstacles`, each of which names its fix."""
    rows = []
    for variant in engines.variants():
        obstacles = engines.obstacles(variant)
        rows.append(
            {**asdict(variant), "library": None if obstacles else engines.probe(variant), "obstacles": obstacles}
        )
    return {"host": describe_host(), "engines": rows}
