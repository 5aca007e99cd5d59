import click

import milpe
from milpe.cli import options


@click.command()
@click.option("-o", "--output", type=click.Path(), default="demo", help="The folder to work in.")
def demo(output: str) -> None:
    """Run the whole job on handwritten digits, with nothing to download."""
    from milpe.reports.bench import bench_tables
    from milpe.reports.evaluation import metrics_table
    from milpe.reports.stored import bundle_tables

    result = milpe.demo(output)
    accuracy = {f"With --position {name}": metrics_table(run.metrics) for name, run in result.runs.items()}
    options.show_tables(accuracy | bundle_tables(result.bundle) | bench_tables(result.bench))
    click.echo(f"\nIn {output}, see run-sinusoidal/report.html, results.csv, heatmaps/ and bench/bench.html.")
