import threading

import pytest

from reid_zoo.threads import Task, core_count, run_shares


def test_results_come_in_order_and_errors_reach_the_caller():
    assert run_shares(lambda share: share * 2, 5) == [0, 2, 4, 6, 8]
    with pytest.raises(ZeroDivisionError):
        run_shares(lambda share: 1 / (share - 1), 2)


def test_a_task_runs_once_and_does_not_wait_for_busy_helpers():
    free, calls = threading.Event(), []
    busy = [Task(free.wait, 60) for _ in range(core_count())]
    task = Task(lambda: calls.append(threading.get_ident()))
    task.result()
    free.set()
    assert all(each.result() for each in busy)
    task.result()
    assert calls == [threading.get_ident()]
