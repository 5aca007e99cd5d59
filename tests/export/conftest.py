from functools import cache

import pytest

from milpe_export.graphs import write_aggregator
from planted import random_head


@pytest.fixture(scope="session")
def exported_head(tmp_path_factory):
    @cache
    def export(model, position):
        head, folder = random_head(model, position), tmp_path_factory.mktemp(model)
        write_aggregator(head, 24, folder)
        return head, folder

    return export
