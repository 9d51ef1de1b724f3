"""Kernels. Each is named for what it computes, and any arithmetic may use it."""
