from numba.core.caching import CacheImpl

from tailrace.core.kernels import kernel


def test_a_kernel_runs_where_no_folder_is_writable(monkeypatch):
    monkeypatch.setattr(CacheImpl, "_locator_classes", [])
    assert kernel(lambda number: number + 1)(1) == 2
