"""convolt's kernels behind the arguments of `torch.nn.functional`, for inference."""

from convolt.torch._accelerate import accelerate as accelerate
from convolt.torch._functional import BY_RANK
from convolt.torch._report import Report as Report
from convolt.torch._report import explain as explain

conv1d = BY_RANK[1].conv
conv2d = BY_RANK[2].conv
conv3d = BY_RANK[3].conv

conv_transpose1d = BY_RANK[1].conv_transpose
conv_transpose2d = BY_RANK[2].conv_transpose
conv_transpose3d = BY_RANK[3].conv_transpose

max_pool1d = BY_RANK[1].max_pool
max_pool2d = BY_RANK[2].max_pool
max_pool3d = BY_RANK[3].max_pool

avg_pool1d = BY_RANK[1].avg_pool
avg_pool2d = BY_RANK[2].avg_pool
avg_pool3d = BY_RANK[3].avg_pool

adaptive_max_pool1d = BY_RANK[1].adaptive_max_pool
adaptive_max_pool2d = BY_RANK[2].adaptive_max_pool
adaptive_max_pool3d = BY_RANK[3].adaptive_max_pool

adaptive_avg_pool1d = BY_RANK[1].adaptive_avg_pool
adaptive_avg_pool2d = BY_RANK[2].adaptive_avg_pool
adaptive_avg_pool3d = BY_RANK[3].adaptive_avg_pool
