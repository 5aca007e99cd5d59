from itertools import groupby
from operator import itemgetter

import click

import milpe_runtime
from milpe_runtime.cli import output


@click.command()
@output.as_json
def doctor(as_json: bool) -> None:
    """Say which engines work on this host, and how to mend the others."""
    report = milpe_runtime.doctor()
    if as_json:
        return output.show_json(report)
    host = report["host"]
    click.echo(f"{host['cpu']}, {host['cores']} cores ({', '.join(host['instructions'])}), {host['system']}")
    click.echo(f"GPU: {', '.join(host['gpus']) or 'none found'}\n")
    for (engine, device, obstacles), rows in groupby(report["engines"], itemgetter("engine", "device", "obstacles")):
        first, *others = rows
        precisions = ", ".join(row["precision"] for row in (first, *others))
        verdict = "does not work" if obstacles else f"works ({first['library']})"
        click.echo("\n  - ".join([f"{engine} on {device}, {precisions}: {verdict}", *obstacles]))
    return None
