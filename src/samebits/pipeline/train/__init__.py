"""The train stage, in the order that it runs:

processes         starts it in several processes, if asked, which then form a `group`
stage             reads the data, and saves the model
resolve_settings  turns `settings` and the data into the model's architecture and a `recipe`
preflight         takes a few steps to check the model, and chooses among the `devices`
run               trains one network, or each of an `ensemble`, with `checkpoint` and `snapshots`
loop              goes through the epochs, and stops early
trainer           takes the steps, with `optimizers` or a `user_optimizer`, whole or in `shards`
"""
