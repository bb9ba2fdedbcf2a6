"""`samebits diagnose`: run a script as two families of processors would, side by side.

probes.py     in the script's process: makes the user's code report its values
values.py     samples a value, and says how two samples differ
overlay.py    lets each run see all your files, and change none
diagnosis.py  starts the runs, compares their samples, and names the line; advice.py has fixes
"""
