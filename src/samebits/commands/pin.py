"""`samebits pin`: its argument."""

from typing import Annotated

from typer import Argument

from samebits.project import catalog


def command(model: Annotated[str, Argument(help="The name of a file in src/models.")]) -> None:
    """Keep the pretrained weights that a model downloads in a folder that DVC tracks."""
    from samebits.scaffold.pin import pin_weights

    print(pin_weights(catalog.require_project(), model.removesuffix(".py").rpartition("/")[2]))
