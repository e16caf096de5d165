"""Run these tests under the stand-in driver: ../shared/mock_cuda/run tests/stand_in [ARGUMENT...]"""

import sys
from pathlib import Path

import pytest

sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", str(Path(__file__).parent), *sys.argv[1:]]))
