"""The train stage, in the order that it runs:

launch     starts it in several processes, if asked, which then form a `group`
stage      reads the data, and saves the model
config     resolves `settings` against the data, once
recipe     holds the result, with the learning rate's schedules
preflight  makes every check, and chooses the device
run        trains one network, or each of an `ensemble`, with its `checkpoint` and `snapshots`
loop       goes through the epochs, and stops early
trainer    takes the steps, with `optimizers` or an `own_optimizer`, whole or in `shards`
objective  is the loss of one batch
"""
