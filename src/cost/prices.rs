//! What each unit of work costs.
//!
//! `cargo bench --bench cost_model` fits these to timings in ONNX Runtime and prints this table. They come from
//! release 1.32 on an AMD EPYC (Zen 3, AVX2). No AVX-512 CPU has been timed: there, arithmetic is taken to be twice as
//! fast and memory no faster, which errs against rewrites that trade arithmetic for traffic.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Starting a node.
    Node,
    /// Waking the other threads and waiting for them.
    Fork,
    /// Reading and writing eight floats in cache.
    Stream,
    /// The surcharge on those that do not fit a core's own cache.
    Far,
    /// The further surcharge on those that do not fit the shared cache.
    Distant,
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
    /// One call of a kernel for a row.
    Row,
    /// One multiply-add of a block in a MatMul.
    Product,
    /// Starting one product of a batched MatMul.
    Gemm,
    /// An exponential or the like on eight floats.
    Transcendental,
}

/// In nanoseconds, and in the order of [`Unit`].
pub const PRICES: [(Unit, f64); 17] = [
    (Unit::Node, 600.0),
    (Unit::Fork, 970.0),
    (Unit::Stream, 0.7),
    (Unit::Far, 0.35),
    (Unit::Distant, 1.3),
    (Unit::Weight, 1.6),
    (Unit::Run, 8.0),
    (Unit::Interleave, 1.5),
    (Unit::Pointwise, 0.325),
    (Unit::General, 0.32),
    (Unit::Accumulate, 0.3),
    (Unit::Tap, 0.26),
    (Unit::EdgeTap, 1.0),
    (Unit::Row, 10.0),
    (Unit::Product, 0.25),
    (Unit::Gemm, 100.0),
    (Unit::Transcendental, 1.8),
];
