"""Whatever takes a path. The modules here are the public calls.

Each subfolder imports only those after it: converting, packing, salvaging, writing, reading, format, deltas, states.
"""
