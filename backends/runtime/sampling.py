"""Samples where native code spends its time. The code must have been built for profiling."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from tensorscript.backends.runtime import memory
from tensorscript.backends.runtime.abi import WORD
from tensorscript.backends.runtime.native import NativeRunner

# A piece of code: the file and line of each of its parts, and the share of its work there.
Site = tuple[tuple[str, int, float], ...]
OUTSIDE = 0  # the site while no call is running
SAMPLE = "sample"
STOP = -1  # the word that ends the sampling, counted from the first site's


@contextmanager
def sampled(runner: NativeRunner) -> Iterator[Counter[Site]]:
    """Sample during a block. Afterwards it gives how often each site was found running."""
    sites: list[Site] = runner.code.metadata["sites"]
    words, address = memory.new_words(1 + len(sites))
    # The sampler is native code, so it waits for no lock of Python's and sees calls evenly.
    sampler = threading.Thread(
        target=runner.module.get_function(SAMPLE), args=[address - STOP * WORD]
    )
    counts: Counter[Site] = Counter()
    sampler.start()
    try:
        yield counts
    finally:
        words[0] = 1
        sampler.join()
    counts.update({site: n for site, n in zip(sites, words[1:], strict=True) if site and n})
