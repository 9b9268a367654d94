//! Packed layouts for other kernels.
