"""Run-length coding of exceptions, as patched frame of reference keeps them apart (Zukowski and others, 2006)."""

from tensorzip.kernels.language import Pointer, kernel


@kernel
def take_out(words: Pointer, places: Pointer, gaps: Pointer, lengths: Pointer, values: Pointer) -> int:
    """List runs of one value at these ascending places, and put the word before in their stead.

    Return the number of runs, or -1 if they do not fit. Some word is no exception.
    """
    count = end = first = 0
    while first < len(places) and places[first] == first:
        first += 1
    for number in range(len(places)):
        place = places[number]
        if count == 0 or place != end or words[place] != values[count - 1]:
            if count == len(values):
                return -1
            gaps[count], lengths[count], values[count] = place - end, 0, words[place]
            count += 1
        lengths[count - 1] += 1
        words[place], end = words[place - 1 if place else first], place + 1
    return count


@kernel
def put_back(words: Pointer, gaps: Pointer, lengths: Pointer, values: Pointer) -> bool:
    """Return False if a run ends past the words."""
    end = 0
    for run in range(len(values)):
        start, value = end + gaps[run], values[run]
        end = start + lengths[run]
        if end > len(words):
            return False
        for i in range(start, end):
            words[i] = value
    return True
