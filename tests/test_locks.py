from sites import run_python


def test_a_fork_waits_for_a_thread_that_makes_and_takes_further_locks():
    script = """
import os, signal, threading
from reid_zoo.locks import fork_safe_lock
signal.alarm(60)
outer, others = fork_safe_lock(), [fork_safe_lock() for _ in range(50)]
inside, forking = threading.Event(), threading.Event()
os.register_at_fork(before=forking.set)

def work():
    with outer:
        inside.set()
        forking.wait()
        for lock in (*others, fork_safe_lock()):
            with lock:
                pass

threading.Thread(target=work).start()
inside.wait()
if not os.fork():
    print(all(lock.acquire(blocking=False) for lock in (outer, *others)), flush=True)
    os._exit(0)
os.wait()
"""
    assert run_python(script) == "True\n"
