"""Decoding image files exactly, and what a viewer needs beside their pixels."""
