"""The fused engine's steps: loops that Numba compiles for this processor.

A step is called with its input and its output, both float32 maps of (images, height, width,
channels), and a vector holds neighbouring channels. Each sum runs over one image in a fixed order,
so a result never depends on the rest of the batch.

Each class lays out the weights and scratch arrays for the kernel next to it. Kernels check their
indices only under `NUMBA_BOUNDSCHECK=1`, which the tests set.
"""
