"""Making a finding smaller, a part at a time, for as long as it keeps its fault."""

import time

from fuzzing import workers
from fuzzing.cases import Case

_SECONDS = 10


def shrink(case: Case, kind: str) -> Case:
    deadline = time.monotonic() + _SECONDS
    length = max(map(len, case.parts))
    while length:
        for place in range(len(case.parts)):
            start = 0
            while start < len(part := case.parts[place]) and time.monotonic() < deadline:
                shorter = part[:start] + part[start + length :]
                trial = case._replace(parts=[*case.parts[:place], shorter, *case.parts[place + 1 :]])
                if any(fault.kind == kind for fault in workers.run([trial])[1].values()):
                    case = trial
                else:
                    start += length
        length //= 2
    return case
