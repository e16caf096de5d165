"""The automatic codec: a search among reversible transforms that compose into a tree, with a coder at each leaf.

Each is a pair of functions. One takes an array and a function that encodes what comes of it, and returns a `Node`.
The other is listed in `decoding`: it takes that node's parameters, the array to fill, and a function that fills
another array from the next child.
"""
