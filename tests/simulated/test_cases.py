import pytest
from gpu_cases import all_cases
from numba import cuda


@pytest.mark.parametrize("case", list(all_cases(full=False)), ids=lambda case: case.name)
def test_the_gpu_agrees_with_the_cpu(case, launches):
    before = len(launches)
    found = case.call(*map(cuda.to_device, case.arrays), backend="cuda")
    assert len(launches) > before
    assert case.agrees(found, case.call(*case.arrays, backend="cpu"))
