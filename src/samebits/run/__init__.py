"""`samebits run`: any script in the exact mode, its receipt, and the check. See docs/run.md.

In the script's process:
    process.py     enters the mode and runs the script; seeding.py seeds, listings.py sorts
    pins.py        fixes the code paths of numpy and its neighbours; stable_sorts.py their ties
    children.py    brings new processes into the mode, through site/, and seeds a pool's tasks
    entries.py     notes what enters torch from outside
    tape.py        records or plays back the clock, the host's name and the like
    devices.py     does so for what a script asks of its card; cpu_as_cuda.py stands in for one
    steps.py       digests the optimizers' parameters
    file_calls.py  reports Python's use of paths, and in a check leads them to the scratch folder

In the process that started it, where there is a receipt:
    supervisor.py  starts the ranks, and takes their output; job.py is what it tells them
    stdout.py      digests that output; machine.py describes the machine and its time zone
    tracer.py      hears from Linux of each file that any program opens
    journal.py     makes inputs and outputs of those; files.py walks folders and links
    places.py      knows a cache from a user's file
    content.py     an output's digest, by its content; pickles.py and tfevents.py read two formats
    record.py      writes the receipt; receipt.py is its format

In a check:
    scratch.py     rebuilds what the run found; guard.py forbids writes elsewhere
    mirrors.py     stands in for the checker's caches, and repository.py for git's folder
    check.py       compares; differences.py says how two files differ, and verdict.py prints it

diagnose/ runs a script as two machines would, and names the first line that differs.
"""
