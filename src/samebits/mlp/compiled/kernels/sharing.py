"""The loop that every thread runs."""

from samebits.mlp.compiled.kernels.declaring import kernel
from samebits.mlp.compiled.kernels.intrinsics import call_task, count_of, count_up, yield_core
from samebits.mlp.compiled.records import Queue, Scratch

_SPINS = 2000


@kernel
def work(queue: Queue, scratch: Scratch) -> None:
    """Take tasks in turn until none is left.

    A thread waits only for tasks that others have begun, never for a thread to arrive, so any
    number of them finishes the queue.
    """
    while True:
        ticket = count_up(queue.taken)
        step = ticket // queue.length
        if step >= queue.steps:
            return
        task, spins = queue.tasks + (ticket - step * queue.length) * 4, 0
        while count_of(queue.done) < step * queue.length + task[3]:
            spins += 1
            if spins > _SPINS:
                yield_core()
        call_task(task, queue.first_step + step, scratch)
        count_up(queue.done)
