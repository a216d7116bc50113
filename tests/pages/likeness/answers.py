"""Answers that are long enough to be evidence, and that have nothing in common."""

MEDIAN = """
def running_median(values, width):
    window, medians = collections.deque(maxlen=width), []
    for value in values:
        window.append(value)
        ordered = sorted(window)
        middle = len(ordered) // 2
        if len(ordered) % 2 == 1:
            medians.append(ordered[middle])
        else:
            medians.append(0.5 * (ordered[middle - 1] + ordered[middle]))
    return np.asarray(medians, dtype=np.float32)
"""
SPREAD = """
def spread(rows):
    centre = np.nanmean(rows, axis=0, keepdims=True)
    return np.sqrt(np.nansum((rows - centre) ** 2) / max(rows.size - 1, 1))
"""
DISGUISED = '''
def scatter(table):
    """All my own work."""
    mid = np.nanmean(
        table,
        axis=0,
        keepdims=True,
    )
    return np.sqrt(np.nansum((table - mid)**2) / max(table.size - 1, 1))

def smooth(xs, k):  # A sliding window.
    (recent, out) = (collections.deque(maxlen=k), [])
    for x in xs:
        recent.append(x)

        # Sort it first.
        s = sorted(recent)
        m = len(s) // 2
        if len(s) % 2 == 1: out.append(s[m])
        else: out.append(0.5 * (s[m - 1] + s[m]))
    return np.asarray(out, dtype=np.float32)
'''
PRIMES = """
class Sieve:
    def __init__(self, top):
        self.flags = bytearray([1]) * (top + 1)
        self.flags[:2] = bytes(2)
        step = 2
        while step * step <= top:
            self.flags[step * step :: step] = bytes(len(range(step * step, top + 1, step)))
            step += 1

    def __iter__(self):
        yield from itertools.compress(itertools.count(), self.flags)
"""
