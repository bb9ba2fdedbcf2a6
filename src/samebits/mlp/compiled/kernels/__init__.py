"""The code that numba compiles. A task gets its job, the step, its part and scratch memory."""
