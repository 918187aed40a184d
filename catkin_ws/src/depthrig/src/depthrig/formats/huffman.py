"""A zlib stream (RFC 1950 and 1951) of literals alone, for filtered photographs.

A photograph has few repeats worth finding. Without the search, the stream is about as small as
ISA-L's and takes a third of the time.
"""

import numba
import numpy as np
from isal.isal_zlib import adler32

_BLOCK_BYTES = 1 << 17  # each block has its own codes, as sky and street differ
_SAMPLE_EVERY = 17  # bytes; a prime, so that it favours no colour or column
_LONGEST = 15  # bits in a code: deflate's limit, and four codes fit a 64-bit word
_END, _SYMBOLS = 256, 257
_HEADER_WORDS = 20
_ONE, _WORD = np.uint64(1), np.uint64(64)
# Deflate sends a code's highest bit first, and everything else lowest bit first.
_MIRROR = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)])

_Pen = tuple[np.uint64, np.uint64, np.uint64]  # the word in hand, the bits used of it, and its place


def deflate_literals(data: np.ndarray) -> bytes:
    """Compress a one-dimensional uint8 array that is not empty."""
    return b"".join([b"\x78\x01", _blocks(data).data, adler32(data.data).to_bytes(4)])


@numba.njit(cache=True, nogil=True)
def _blocks(data: np.ndarray) -> np.ndarray:
    words = np.empty(_HEADER_WORDS * (len(data) // _BLOCK_BYTES + 1) + len(data) * _LONGEST // 64, np.uint64)
    pen = np.uint64(0), np.uint64(0), np.uint64(0)
    for start in range(0, len(data), _BLOCK_BYTES):
        block = data[start : start + _BLOCK_BYTES]
        lengths = _code_lengths(block)
        pen = _put_header(words, pen, lengths, start + _BLOCK_BYTES >= len(data))
        pen = _put_literals(words, pen, block, _codes(lengths), lengths)
    word, used, place = pen
    words[place] = word
    return words.view(np.uint8)[: 8 * int(place) + (int(used) + 7) // 8]


@numba.njit(cache=True, nogil=True)
def _code_lengths(data: np.ndarray) -> np.ndarray:
    """Huffman's lengths for every byte and the end mark. Rare ones count for more until all lengths fit."""
    counts = np.zeros(_SYMBOLS, np.int64)
    for value in data[::_SAMPLE_EVERY]:
        counts[value] += _SAMPLE_EVERY
    order, nodes, least = np.argsort(counts, kind="mergesort"), 2 * _SYMBOLS - 1, len(data) // 10_000 + 1
    while True:
        # Leaves in rising order, then the joints, which are made in rising order too.
        weight, parent = np.zeros(nodes, np.int64), np.empty(nodes, np.int64)
        weight[:_SYMBOLS], leaf, joint = counts[order] + least, 0, _SYMBOLS
        for node in range(_SYMBOLS, nodes):
            for _ in range(2):
                if leaf < _SYMBOLS and (joint == node or weight[leaf] <= weight[joint]):
                    child, leaf = leaf, leaf + 1
                else:
                    child, joint = joint, joint + 1
                parent[child] = node
                weight[node] += weight[child]
        depth = np.zeros(nodes, np.uint8)
        for node in range(nodes - 2, -1, -1):
            depth[node] = depth[parent[node]] + 1
        if depth.max() <= _LONGEST:
            lengths = np.empty(_SYMBOLS, np.uint8)
            lengths[order] = depth[:_SYMBOLS]
            return lengths
        least *= 2


@numba.njit(cache=True, nogil=True)
def _codes(lengths: np.ndarray) -> np.ndarray:
    """The canonical codes of these lengths, ready to send."""
    codes, code = np.empty(_SYMBOLS, np.uint64), 0
    for length in range(1, _LONGEST + 1):
        code <<= 1
        for symbol in range(_SYMBOLS):
            if lengths[symbol] == length:
                codes[symbol] = (_MIRROR[code & 255] << 8 | _MIRROR[code >> 8]) >> (16 - length)
                code += 1
    return codes


@numba.njit(cache=True, nogil=True)
def _put(words: np.ndarray, pen: _Pen, bits: int, count: int) -> _Pen:
    """Append up to 63 bits, with no branch."""
    word, used, place = pen
    value, total = np.uint64(bits), used + np.uint64(count)
    words[place] = word = word | value << used
    spill = value >> _ONE >> (_WORD - _ONE - used)
    return spill if total >= _WORD else word, total % _WORD, place + total // _WORD


@numba.njit(cache=True, nogil=True)
def _put_header(words: np.ndarray, pen: _Pen, lengths: np.ndarray, last: bool) -> _Pen:
    # A block with its own codes: 257 for literals, 2 for distances, and 19 for the lengths of those.
    pen = _put(words, pen, 0b1111_00001_00000_10_0 | last, 17)
    for place in range(19):  # none for the three kinds of repeat, then four bits for each length
        pen = _put(words, pen, 4 * (place >= 3), 3)
    for symbol in range(_SYMBOLS + 2):
        pen = _put(words, pen, _MIRROR[lengths[symbol] if symbol < _SYMBOLS else 1] >> 4, 4)
    return pen


@numba.njit(cache=True, nogil=True)
def _put_literals(
    words: np.ndarray, pen: _Pen, data: np.ndarray, codes: np.ndarray, lengths: np.ndarray
) -> _Pen:
    for i in range(len(data) // 4):
        a, b, c, d = data[4 * i], data[4 * i + 1], data[4 * i + 2], data[4 * i + 3]
        left, right = codes[a] | codes[b] << lengths[a], codes[c] | codes[d] << lengths[c]
        half = lengths[a] + lengths[b]
        pen = _put(words, pen, left | right << half, half + lengths[c] + lengths[d])
    for symbol in data[len(data) // 4 * 4 :]:
        pen = _put(words, pen, codes[symbol], lengths[symbol])
    return _put(words, pen, codes[_END], lengths[_END])
