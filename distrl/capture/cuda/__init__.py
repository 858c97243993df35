"""CUDA graphs, with fused kernels and with independent branches on separate streams."""
