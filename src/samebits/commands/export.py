"""`samebits export`: its arguments and flags."""

from pathlib import Path
from typing import Annotated

from typer import Option

from samebits.commands.options import Model, TrustCode


def command(
    model: Model,
    onnx: Annotated[Path, Option(help="The ONNX file to write.")],
    trust_code: TrustCode = False,
) -> None:
    """Export a model, with its preprocessing, to ONNX."""
    from samebits.export.onnx_graph import export_onnx

    dtype = export_onnx(model, onnx, trust_code)
    print(f"Wrote {onnx}. Its input is {dtype}.")
