"""How codes and results lie in memory, on which the kernels and their callers agree.

Codes lie in blocks [words, BLOCK], word by word: a vector holds one word of eight codes, and the start of a
block is the prefix of its codes. A result is a key, distance << ID_BITS | id, so that ties go by id.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.int64]

LANES = 8  # words in a vector
ROWS = 64  # vectors per word of a block; as many as a word has bits, so that each lane is a square of bits
BLOCK = ROWS * LANES
STEP = 32  # planes that the sliced scan adds at a time

ALL_ALLOWED = np.empty(0, bool)
NO_DISTANCE = 2**31 - 1  # what FAISS gives beside the id -1
ID_BITS = 32
ID_MASK = (1 << ID_BITS) - 1
NO_KEY = NO_DISTANCE << ID_BITS | ID_MASK

BOUND, HELD, KEYS = range(3)  # a top-k buffer: the distance to beat, how many keys it holds, then the keys
CLAIMED, DONE = range(2)  # a run's progress: how many of its blocks threads have taken, and finished


class Run(NamedTuple):
    """Consecutive blocks that hold the ids from `first` to `stop`."""

    blocks: Words
    first: int
    stop: int


class Share(NamedTuple):
    """One thread's part in scanning a run."""

    number: int  # 0 for the thread that called, and the others for its helpers
    among: int  # so many threads
    progress: Words  # of the run
    starts: Words  # [1], the scans that callers have started in this process


class Search(NamedTuple):
    """What a scan looks for. An empty `allowed` allows all codes, and empty `groups` weigh them alike."""

    queries: Words
    allowed: NDArray[np.bool_]
    groups: NDArray[np.int32]
    factors: Words
    least: Words  # each query's smallest factor


def empty_vectors(count: int) -> Words:
    """Words for this many vectors, each on one cache line."""
    memory = np.empty((count + 1) * LANES, np.int64)
    skip = -memory.ctypes.data % 64 // 8
    return memory[skip : skip + count * LANES]


def empty_blocks(codes: int, words: int) -> Words:
    """Room for this many codes."""
    return empty_vectors(-(-codes // BLOCK) * words * ROWS).reshape(-1, words, BLOCK)
