"""The train stage, in the order that it runs:

    launch     starts it in several processes, if asked, which then form a `group`
    stage      reads the data, and saves the model
    config     resolves `settings` against the data, once
    preflight  makes every check, and chooses the `engine`
    loop       drives a `Trainer`: the MLP's, a `file_trainer`, or a `sharded` one

`ensemble`, `own_optimizer`, `checkpoint`, `snapshots`, `spot`, `devices` and `progress` stand
beside the loop.
"""
