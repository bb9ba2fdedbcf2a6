"""`samebits diagnose`: run a script as two families of processors would, side by side.

probes.py     in the script's process: makes the user's code tell its values
values.py     what is told of a value, and how two of them differ
overlay.py    lets each run see all your files, and change none
diagnosis.py  starts the runs, compares what they tell, and names the line; advice.py has fixes
"""
