"""What compiled code needs in order to run. Nothing here imports the compiler or Numba."""
