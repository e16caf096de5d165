"""Decoding weights on a GPU. `huffman` and `rans` are the twins of those in `entropy`."""
