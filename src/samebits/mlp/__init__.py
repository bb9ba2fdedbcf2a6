"""The built-in MLP, whole. It is frozen: its bits never change, and it gets no new features.

    network, layers, ensemble     the model
    on_grid, grid, elementary     its `exact` arithmetic: products on a grid, in float64
    recipe, optimizers, trainer   its training in torch, which is the definition
    compiled/                     the same training as machine code

`network.py` is saved with every model, so it too keeps its bytes, and imports by a released path.
"""
