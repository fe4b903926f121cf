"""Defines `gpubench inputs`, which lists the tensors in a source."""

from functools import partial
from pathlib import Path

import click

from gpubench.files import check_destinations

from ..output import emit, output_options


@click.command("inputs")
@click.argument("path", type=click.Path(readable=False))
@output_options("table")
def command(path: str, output_format: str, outputs: tuple[Path, ...]) -> None:
    """List the tensors that `run --inputs PATH` can load.

    PATH is a safetensors file or folder, a torch.save file, an .npy or .npz file, a folder of .npy files, a
    distributed checkpoint, a PyTorch content store or a capture.
    """
    from gpubench.export.tables.inputs import inputs_table
    from gpubench.tensor_files.sources import files_of, list_source

    from ..views.inputs import inputs_view

    if outputs:
        check_destinations(outputs, read=files_of(path))
    listing = list_source(path)
    emit("table", inputs_table(listing), partial(inputs_view, listing), output_format, outputs)
