"""Graphs of convolution and pooling blocks, for images."""
