# The simulated GPU.
