import hashlib
import struct

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kstest

from howdeep_proto.contract.sampling import sample_units

layers, seeds = st.text(max_size=8), st.integers(0, 2**32 - 1)


@given(layers, seeds, st.integers(2, 500), st.data())
def test_the_draw_is_the_one_in_the_manual(layer, seed, size, data):
    units = data.draw(st.integers(1, size - 1))
    stream = hashlib.shake_256(f"howdeep-units-1:{seed}:{size}:{layer}".encode()).digest(80_000)
    drawn = list(dict.fromkeys(word % size for (word,) in struct.iter_unpack("<Q", stream)))
    assert sample_units(layer, size, units, seed).tolist() == sorted(drawn[:units])


@given(layers, seeds, st.integers(1, 4095))
def test_a_smaller_sample_is_a_subset(layer, seed, units):
    larger = set(sample_units(layer, 100_352, 4096, seed))
    assert len(larger) == 4096
    assert set(sample_units(layer, 100_352, units, seed)) < larger


def test_the_draw_is_even_and_differs_by_seed_and_layer():
    size = 3_211_264
    first, *others = (
        sample_units(name, size, 4096, seed) for name, seed in [("a", 0), ("a", 1), ("b", 0)]
    )
    assert kstest(first / size, "uniform").pvalue > 0.01
    assert all(len(np.intersect1d(first, other)) < 30 for other in others)


def test_a_sample_of_nearly_the_whole_layer_is_the_one_in_the_manual():
    stream = hashlib.shake_256(b"howdeep-units-1:0:20000:a").digest(8 * 400_000)
    drawn = list(dict.fromkeys(word % 20_000 for (word,) in struct.iter_unpack("<Q", stream)))
    assert sample_units("a", 20_000, 19_999, 0).tolist() == sorted(drawn[:19_999])
