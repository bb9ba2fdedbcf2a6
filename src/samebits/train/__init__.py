"""The train stage, in the order that it runs:

    stage      reads the data, and saves the model
    config     resolves `settings` against the data, once
    preflight  makes every check, and chooses the `engine`
    loop       drives a `Trainer`: the MLP's, or a `file_trainer`

`ensemble`, `own_optimizer`, `checkpoint`, `devices` and `progress` stand beside the loop.
"""
