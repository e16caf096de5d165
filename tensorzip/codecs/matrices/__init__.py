"""bfloat16 matrices in a code of fixed length, which is decoded on the way into a multiplication. No file holds it."""
