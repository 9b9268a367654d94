//! Reading and writing ONNX files. Nothing outside this module sees protobuf.

mod external;
mod read;
mod read_tensor;
mod save;
mod sniff;
mod wire;
mod write;

#[allow(clippy::all)]
mod proto {
    include!(concat!(env!("OUT_DIR"), "/onnx.rs"));
}

pub use read::Encoded;
pub use save::{ExternalData, Files};

/// The deepest nesting of subgraphs. Protobuf's own parsers stop at about half of this.
pub const MAX_NESTING: usize = 64;
