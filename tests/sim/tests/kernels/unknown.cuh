extern "C" __global__ void add_floats(float* sum) { atomicAdd(sum, 1.0F); }
