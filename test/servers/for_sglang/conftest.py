import os

os.environ.update(SGLANG_HOST_IP="127.0.0.1", HF_HUB_OFFLINE="1")
# SGLang builds its metadata, and attends, with Triton's kernels.
os.environ.update(TRITON_INTERPRET="1", TORCHDYNAMO_DISABLE="1", OMP_NUM_THREADS="1")
