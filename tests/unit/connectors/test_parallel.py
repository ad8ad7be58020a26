import subprocess
import sys
import threading

import pytest

from doubtline.connectors.model.parallel import map_in_threads


def test_items_run_side_by_side_and_keep_their_order():
    together = threading.Barrier(2, timeout=10)

    def double(number):
        together.wait()
        return 2 * number

    assert map_in_threads(double, range(6), 2) == [0, 2, 4, 6, 8, 10]


def test_an_error_in_any_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        map_in_threads(lambda number: 1 / number, [1, 2, 0, 4], 2)


def test_it_works_after_the_main_thread_has_returned():
    program = """
import threading
from doubtline.connectors.model.parallel import map_in_threads
threading.Thread(target=lambda: threading.main_thread().join() or print(map_in_threads(abs, [-1, -2], 2))).start()
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[1, 2]\n"
