"""The app's work, in a process of its own.

The server then starts without torch, stays responsive and outlives a crash; and on ZeroGPU, where it is forked for
each use of the GPU, it holds no threads or CUDA state that a fork would break.
"""
