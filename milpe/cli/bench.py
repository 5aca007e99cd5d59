from typing import Any

import click

import milpe
from milpe.cli import options


@click.command()
@click.argument("bundles", metavar="[BUNDLE]...", type=click.Path(), nargs=-1)
@click.option("-o", "--output", type=click.Path(), help="A folder for bench.html and bench.json.")
@click.option("--input", "inputs", type=click.Path(), multiple=True, help="Files or folders.  [default: synthetic]")
@click.option("--baselines", is_flag=True, help="Also time eager PyTorch and the stock ONNX export.")
@options.engine
@options.device
@options.threads
@click.option("--batch-size", "batch_sizes", multiple=True, default=[1, 4], help="Repeat for more.")
@click.option("--bag-size", "bag_sizes", multiple=True, default=[24, 256, 4096], help="With no bundle.")
@click.option("--rounds", type=int, help="Turns that each row gets.  [default: 5; 30 with no bundle]")
@options.as_json
def bench(bundles: tuple[str, ...], as_json: bool, **arguments: Any) -> None:
    """Measure speed and memory.

    With no bundle, compare the aggregators: plain, wrapped in positions, and transformer.

    \b
    milpe bench bundle --baselines --input images/ -o report/
    """
    report = milpe.bench(*bundles, **arguments)
    if as_json:
        return options.show_json(report)
    from milpe.reports.bench import AGGREGATOR_NOTE, bench_tables

    options.show_tables(bench_tables(report))
    return None if bundles else click.echo(f"\n{AGGREGATOR_NOTE}")
