"""From a kernel's source to object code, through Numba. A build runs this; a user's process rarely has to."""
