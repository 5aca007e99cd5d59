from typing import Any

import click

import milpe
from milpe.cli import options


@click.group()
def reproduce() -> None:
    """Run a paper's experiments, and set the results beside its own.

    Each finished model is kept in the output folder, so running a command again carries on.
    """


def _on_mnist_lists(name: str, summary: str) -> None:
    example = f"milpe reproduce {name} --data mnist.npz -o results/"

    @reproduce.command(name, help=f"{summary}\n\n\b\n{example}")
    @click.option("--data", type=click.Path(), required=True, help="MNIST, as an .npz or a folder of *-ubyte.gz.")
    @click.option("-o", "--output", type=click.Path(), required=True, help="The folder for the runs and the report.")
    @click.option("--method", "methods", multiple=True, help="Repeat for more, as with the next three.")
    @click.option("--position", "positions", multiple=True)
    @click.option("--lists", type=int, multiple=True, help="The paper has 100, 1000 and 10000.")
    @click.option("--level", "levels", type=int, multiple=True, help="G_D in percent: 100, 89, 78, ... 11 or 0.")
    @click.option("--seeds", type=int)
    @click.option("--recipe", type=click.Choice(["paper", "milpe"]), default="paper", help="Whose way of training.")
    @click.option("--batch-size", type=int, help="Lists to a step.  [default: the recipe's]")
    @options.workers
    @options.ray
    @options.as_json
    def command(as_json: bool, **arguments: Any) -> None:
        report = milpe.reproduce_mnist_list(name, **arguments)
        from milpe.reports.reproduction import mnist_list_tables

        return options.show_json(report) if as_json else options.show_tables(mnist_list_tables(report))


_on_mnist_lists("mnist-list", "Every method, plain and wrapped, on 100 lists at G_D 100% and 0%.")
_on_mnist_lists("ablation", "Nyström and exact attention, with and without PPEG, on 1,000 lists.")
_on_mnist_lists("relative", "ABMIL on lists in which an eight comes before each nine.")


@reproduce.command()
@click.argument("benchmarks", metavar="[BENCHMARK.mat]...", type=click.Path(), nargs=-1)
@click.option("-o", "--output", type=click.Path(), required=True, help="The folder for the runs and the report.")
@click.option("--mnist", type=click.Path(), help="Reconstruct MNIST-MIPL from this .npz or folder of *-ubyte.gz.")
@click.option("--fmnist", type=click.Path(), help="Likewise, from Fashion-MNIST.")
@click.option("--birdsong", type=click.Path(), help="Likewise, from an .npz of features, recording and species.")
@click.option("--method", "methods", multiple=True, default=["fastmipl"], help="Repeat for more, or give `all`.")
@click.option("-r", "false_candidates", multiple=True, default=[1, 2, 3], help="False candidates in a reconstruction.")
@click.option("--splits", default=5)
@click.option("--recipe", type=click.Choice(["milpe", "paper"]), default="milpe", help="Whose schedule.")
@click.option("--epochs", type=int, help="[default: the recipe's]")
@options.workers
@options.ray
@options.as_json
def mipl(as_json: bool, **arguments: Any) -> None:
    """FastMIPL and its comparators, on partial labels.

    \b
    milpe reproduce mipl MNIST_MIPL/MNIST_MIPL_r1.mat -o results/
    milpe reproduce mipl --mnist mnist.npz --method fastmipl --method elimipl -o results/
    """
    report = milpe.reproduce_mipl(**arguments)
    from milpe.reports.reproduction import mipl_tables

    return options.show_json(report) if as_json else options.show_tables(mipl_tables(report))
