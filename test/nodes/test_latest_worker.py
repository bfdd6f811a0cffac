import queue
import threading

from crack_perception.nodes.latest_worker import LatestItemWorker


def test_new_item_replaces_pending_item():
    started_items, may_finish = queue.Queue(), threading.Semaphore(0)

    def handle_item(item):
        started_items.put(item)
        may_finish.acquire()

    worker = LatestItemWorker(handle_item)
    worker.submit(1)
    assert started_items.get() == 1
    assert [worker.submit(item) for item in (2, 3, 4)] == [False, True, True]
    may_finish.release()
    assert started_items.get() == 4
    may_finish.release()
    worker.stop()
