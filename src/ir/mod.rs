//! The model in memory: graphs, nodes and values in model-wide arenas, joined by typed ids.

mod copy;
mod dim;
mod model;
mod node;
mod op;
mod order;
mod settle;
mod uses;
mod value;
mod verify;
mod view;

pub use copy::Copier;
pub use dim::{Dim, Epoch};
pub use model::{Function, Graph, GraphId, Model, NodeId, Port, ValueId};
pub use node::{Attr, Attribute, Node, Origin, SparseTensor};
pub use op::{BLOCKED_DOMAIN, Op, OpName};
pub use uses::Use;
pub use value::{Declared, DeclaredDim, DeclaredTensor, Facts, Source, TRACKED, Value};
pub use view::{NodeView, Scope};

/// The fields of a message that the tool does not interpret, as they stood in the file: doc strings, and whatever a
/// newer ONNX has added. They are written back unchanged.
pub type Extra = bytes::Bytes;
