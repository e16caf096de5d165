"""Entropy coders. `runs` codes bytes by whichever suits them; the steps `bins` and `blocks` prepare words for it."""
