//! What each unit of work costs.
//!
//! `cargo bench --bench cost_model` fits these to timings in ONNX Runtime, and prints the column for the CPU that it
//! runs on. They come from release 1.32 on AMD EPYCs: Zen 3 for AVX2, and Zen 5 for AVX-512.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Starting a node.
    Node,
    /// The surcharge where the weights have pushed the runtime's records of that node out of the cache.
    Cold,
    /// Waking the other threads and waiting for them.
    Fork,
    /// Reading and writing eight floats in cache.
    Stream,
    /// The surcharge on those that do not fit a core's own cache.
    Far,
    /// The further surcharge on those that do not fit the shared cache.
    Distant,
    /// The surcharge on reading eight floats again, for a further sweep over a map that fits no core's own cache.
    Reread,
    /// What a dense kernel waits for eight floats that do not fit the shared cache, as it reads in no order that the
    /// CPU can foresee.
    Stall,
    /// Reading eight weights, which no cache keeps from one run to the next.
    Weight,
    /// One contiguous run of a copy.
    Run,
    /// Moving eight floats in a ReorderOutput to channels last.
    Interleave,
    /// A cycle of the pointwise kernel.
    Pointwise,
    /// A cycle of the general or plain-input kernel.
    General,
    /// Loading and storing one block of partial sums.
    Accumulate,
    /// One tap of one block in the depthwise kernel or a pool.
    Tap,
    /// The same in a padded column, where the kernel checks bounds.
    EdgeTap,
    /// One tap of one block in the sliding depthwise kernel, which only AVX-512 has.
    SlidingTap,
    /// One call of a kernel for a row.
    Row,
    /// One multiply-add of a block in a MatMul.
    Product,
    /// Starting one product of a batched MatMul.
    Gemm,
    /// Clipping eight floats that a convolution has just written.
    Clip,
    /// An exponential or the like on eight floats.
    Transcendental,
}

/// In nanoseconds for AVX2 and for AVX-512, and in the order of [`Unit`].
pub const PRICES: [(Unit, [f64; 2]); 22] = [
    (Unit::Node, [600.0, 260.0]),
    (Unit::Cold, [700.0, 700.0]),
    (Unit::Fork, [970.0, 1080.0]),
    (Unit::Stream, [0.7, 0.48]),
    (Unit::Far, [0.35, 0.03]),
    (Unit::Distant, [1.3, 0.95]),
    (Unit::Reread, [0.35, 0.3]),
    (Unit::Stall, [0.7, 1.15]),
    (Unit::Weight, [1.6, 0.78]),
    (Unit::Run, [8.0, 5.0]),
    (Unit::Interleave, [1.5, 0.65]),
    (Unit::Pointwise, [0.325, 0.218]),
    (Unit::General, [0.32, 0.223]),
    (Unit::Accumulate, [0.3, 0.12]),
    (Unit::Tap, [0.26, 0.1]),
    (Unit::EdgeTap, [1.0, 0.15]),
    (Unit::SlidingTap, [0.26, 0.058]),
    (Unit::Row, [10.0, 5.5]),
    (Unit::Product, [0.25, 0.23]),
    (Unit::Gemm, [100.0, 100.0]),
    (Unit::Clip, [0.7, 0.45]),
    (Unit::Transcendental, [1.8, 1.6]),
];
