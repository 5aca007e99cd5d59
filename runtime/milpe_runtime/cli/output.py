import json
from typing import Any

import click

as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def show_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))
