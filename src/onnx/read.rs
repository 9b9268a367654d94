//! From a file to the IR.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::external::SideFiles;
use super::proto::attribute_proto::AttributeType;
use super::wire::{Known, split};
use super::{MAX_NESTING, proto, read_tensor, sniff};
use crate::contents::Contents;
use crate::ir::{
    Attr, Attribute, Declared, DeclaredDim, DeclaredTensor, Function, GraphId, Model, Node, Op, OpName, Origin, Port,
    Source, Value, ValueId,
};
use crate::tensor::{DType, Tensor};

/// A doc string, metadata and device configurations.
const NODE_EXTRA: Known = Known("NodeProto", &[6, 9, 10]);
/// A doc string, and values that are types or several sparse tensors.
const ATTRIBUTE_EXTRA: Known = Known("AttributeProto", &[13, 14, 15, 23]);

/// The bytes of a model and of its data files. Decoding them again gives the same model.
#[derive(Clone)]
pub struct Encoded {
    file: Contents,
    side_files: SideFiles,
}

impl Encoded {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self { file: Contents::open(path)?, side_files: SideFiles::beside(path) })
    }

    /// A model from memory, which can have no external data.
    pub fn new(bytes: Bytes) -> Self {
        Self { file: bytes.into(), side_files: SideFiles::default() }
    }

    pub fn decode(&mut self) -> Result<Model> {
        self.file.read_ahead_during(|| read(&self.file.bytes, &mut self.side_files))
    }

    /// The model's file, and the data files that decoding has opened.
    #[cfg(feature = "cli")]
    pub fn files(&self) -> impl Iterator<Item = &Contents> {
        [&self.file].into_iter().chain(self.side_files.contents())
    }
}

fn read(bytes: &Bytes, side_files: &mut SideFiles) -> Result<Model> {
    let parsed = split::<proto::ModelProto>(bytes).and_then(|(mut proto, extra)| {
        let graph = proto.graph.take().context("it holds no graph")?;
        Ok((proto, graph, extra))
    });
    let (proto, graph, extra) = match (parsed, sniff::identify(bytes)) {
        (Ok(parsed), _) => parsed,
        (Err(_), Some(kind)) => bail!("not an ONNX model: it is {kind}"),
        (Err(cause), None) => return Err(cause.context("not a whole ONNX model")),
    };
    ensure!(
        !proto.opset_import.is_empty(),
        "it imports no operator set, so it is truncated or older than IR version 3"
    );

    let mut reader = Reader { model: Model::default(), side_files, scopes: Vec::new(), position: 0 };
    reader.model.ir_version = proto.ir_version();
    reader.graph(&graph, None)?;
    let functions = proto.functions.iter().map(|function| reader.function(function)).collect::<Result<_>>()?;

    let mut model = reader.model;
    model.functions = functions;
    model.opsets = opsets(&proto.opset_import);
    model.metadata = proto.metadata_props.iter().map(|entry| (entry.key().into(), entry.value().into())).collect();
    model.training = proto.training_info;
    model.extra = extra;
    model.bytes_read = (bytes.len() + reader.side_files.contents().map(|file| file.bytes.len()).sum::<usize>()) as u64;
    model.data_files = reader.side_files.paths();
    model.check_acyclic()?;
    // Before IR version 4 the constants of subgraphs are written in the main graph, where their names might clash.
    if model.ir_version < 4 && model.graphs_under(GraphId::MAIN).len() > 1 {
        model.settle();
    }
    Ok(model)
}

fn opsets(imports: &[proto::OperatorSetIdProto]) -> Vec<(String, i64)> {
    imports.iter().map(|import| (import.domain().to_owned(), import.version())).collect()
}

struct Reader<'a> {
    model: Model,
    side_files: &'a mut SideFiles,
    /// The names that each open graph defines, outermost first.
    scopes: Vec<FxHashMap<Arc<str>, ValueId>>,
    position: u32,
}

impl Reader<'_> {
    fn local(&self, name: &str) -> Option<ValueId> {
        self.scopes.last()?.get(name).copied()
    }

    fn define(&mut self, name: &str, source: Source) -> Result<ValueId> {
        ensure!(!name.is_empty(), "an input or initializer has no name");
        let name: Arc<str> = name.into();
        let id = self.model.add_value(Value::new(Arc::clone(&name), source));
        let earlier = self.scopes.last_mut().and_then(|scope| scope.insert(Arc::clone(&name), id));
        ensure!(earlier.is_none(), "the value {name:?} is defined twice");
        Ok(id)
    }

    fn find(&self, name: &str) -> Result<ValueId> {
        let found = self.scopes.iter().rev().find_map(|scope| scope.get(name));
        found.copied().with_context(|| format!("the value {name:?} is used but undefined"))
    }

    fn tensor(&mut self, bytes: &Bytes) -> Result<(String, Tensor)> {
        let (name, tensor) = read_tensor::tensor(bytes, self.side_files)?;
        self.model.unchecked.extend(tensor.presume_finite().then(|| tensor.clone()));
        Ok((name, tensor))
    }

    fn input(&mut self, graph: GraphId, name: &str, declared: Declared) -> Result<Port> {
        let value = self.define(name, Source::Input(graph))?;
        Ok(Port { name: Arc::clone(&self.model[value].name), value, declared })
    }

    fn output(&mut self, graph: GraphId, name: &str, declared: Declared) -> Result<()> {
        let value = self.find(name)?;
        self.model.add_output(graph, Port { name: name.into(), value, declared });
        Ok(())
    }

    fn graph(&mut self, bytes: &Bytes, parent: Option<GraphId>) -> Result<GraphId> {
        ensure!(self.scopes.len() <= MAX_NESTING, "subgraphs are nested more than {MAX_NESTING} deep");
        let (proto, extra) = split::<proto::GraphProto>(bytes)?;
        let graph = self.model.add_graph(proto.name().to_owned(), parent);
        self.model[graph].extra = extra;
        if parent.is_none() {
            self.model.reserve(proto.node.len());
        }
        let names = proto.node.len() + proto.initializer.len() + proto.input.len();
        self.scopes.push(FxHashMap::with_capacity_and_hasher(names, FxBuildHasher));

        let mut inputs = Vec::new();
        for bytes in &proto.input {
            let (name, declared) = value_info(bytes)?;
            inputs.push(self.input(graph, &name, declared)?);
        }
        for bytes in &proto.initializer {
            let (name, tensor) = self.tensor(bytes)?;
            match self.local(&name).filter(|&input| matches!(self.model[input].source, Source::Input(_))) {
                // Before IR version 4 every initializer is listed as an input, and none can be overridden.
                Some(input) if self.model.ir_version < 4 => self.model[input].source = Source::Constant(tensor),
                Some(input) => self.model[input].source = Source::Default(graph, tensor),
                None => _ = self.define(&name, Source::Constant(tensor))?,
            }
        }
        for bytes in &proto.sparse_initializer {
            let (name, sparse) = read_tensor::sparse(bytes, self.side_files)?;
            let source = Source::Sparse(graph, Box::new(sparse));
            match self.local(&name).filter(|&input| matches!(self.model[input].source, Source::Input(_))) {
                Some(input) => self.model[input].source = source,
                None => _ = self.define(&name, source)?,
            }
        }
        inputs.retain(|port| self.model[port.value].constant().is_none());
        self.model[graph].inputs = inputs;

        self.nodes(graph, &proto.node)?;
        for bytes in &proto.output {
            let (name, declared) = value_info(bytes)?;
            self.output(graph, &name, declared)?;
        }
        for bytes in &proto.value_info {
            let (name, declared) = value_info(bytes)?;
            if let Some(value) = self.local(&name) {
                self.model[value].declared = Some(Box::new(declared));
            }
        }
        self.scopes.pop();
        Ok(graph)
    }

    fn function(&mut self, bytes: &Bytes) -> Result<Function> {
        let (proto, extra) = split::<proto::FunctionProto>(bytes)?;
        let name =
            OpName { domain: proto.domain().into(), name: proto.name().into(), overload: proto.overload().into() };
        let body = self.model.add_graph(name.name.clone(), None);
        self.scopes.push(FxHashMap::default());
        let mut read_body = || {
            for input in &proto.input {
                let port = self.input(body, input, Declared::default())?;
                self.model[body].inputs.push(port);
            }
            self.nodes(body, &proto.node)?;
            proto.output.iter().try_for_each(|output| self.output(body, output, Declared::default()))?;
            proto.attribute_proto.iter().map(|bytes| self.attribute(bytes, body)).collect::<Result<_>>()
        };
        let defaults = read_body().with_context(|| format!("function {:?}", name.name))?;
        self.scopes.pop();
        Ok(Function { name, body, opsets: opsets(&proto.opset_import), parameters: proto.attribute, defaults, extra })
    }

    /// Defines all outputs before it resolves any input, since nodes may be stored in any order.
    fn nodes(&mut self, graph: GraphId, nodes: &[Bytes]) -> Result<()> {
        let mut defined = Vec::with_capacity(nodes.len());
        for bytes in nodes {
            let (proto, extra) = split::<proto::NodeProto>(bytes)?;
            let define =
                |name: &String| (!name.is_empty()).then(|| self.define(name, Source::Input(graph))).transpose();
            let outputs = proto.output.iter().map(define).collect::<Result<Vec<_>>>()?;
            defined.push((proto, extra, outputs));
        }
        for (proto, extra, outputs) in defined {
            let find = |name: &String| (!name.is_empty()).then(|| self.find(name)).transpose();
            let inputs = proto.input.iter().map(find).collect::<Result<_>>()?;
            let attributes: Vec<Attribute> =
                proto.attribute.iter().map(|bytes| self.attribute(bytes, graph)).collect::<Result<_>>()?;
            let name: Arc<str> = proto.name().into();
            let first_output = outputs.iter().flatten().next().filter(|_| name.is_empty());
            let shown = first_output.map_or(&name, |&output| &self.model[output].name);
            let origin = Origin { position: self.position, name: Arc::clone(shown) };
            self.position += 1;
            let op = OpName {
                domain: proto.domain.unwrap_or_default(),
                name: proto.op_type.unwrap_or_default(),
                overload: proto.overload.unwrap_or_default(),
            };
            // A field from a newer ONNX might change what the node means, so no rule may touch it.
            let is_newer = NODE_EXTRA.stranger(&extra).is_some()
                || attributes.iter().any(|attribute| ATTRIBUTE_EXTRA.stranger(&attribute.extra).is_some());
            let op = if is_newer { Op::Other(Arc::new(op)) } else { Op::new(op) };
            self.model.add_node(Node { op, name, inputs, outputs, attributes, graph, origin, extra });
        }
        Ok(())
    }

    fn attribute(&mut self, bytes: &Bytes, graph: GraphId) -> Result<Attribute> {
        let (mut proto, extra) = split::<proto::AttributeProto>(bytes)?;
        let (name, number) = (proto.name.take().unwrap_or_default(), proto.r#type.unwrap_or_default());
        let missing = || format!("the attribute {name:?} has no value");
        let mut tensor = |bytes: &Bytes| self.tensor(bytes).map(|named| named.1);
        let value = match AttributeType::try_from(number) {
            _ if !proto.ref_attr_name().is_empty() => Attr::Reference(proto.ref_attr_name().to_owned(), number),
            Ok(AttributeType::Undefined) => bail!("the attribute {name:?} has no type"),
            Ok(AttributeType::Float) => Attr::Float(proto.f()),
            Ok(AttributeType::Int) => Attr::Int(proto.i()),
            Ok(AttributeType::String) => Attr::String(proto.s.unwrap_or_default()),
            Ok(AttributeType::Floats) => Attr::Floats(proto.floats),
            Ok(AttributeType::Ints) => Attr::Ints(proto.ints),
            Ok(AttributeType::Strings) => Attr::Strings(proto.strings),
            Ok(AttributeType::Tensor) => Attr::Tensor(tensor(&proto.t.with_context(missing)?)?),
            Ok(AttributeType::Tensors) => Attr::Tensors(proto.tensors.iter().map(tensor).collect::<Result<_>>()?),
            Ok(AttributeType::Graph) => Attr::Graph(self.graph(&proto.g.with_context(missing)?, Some(graph))?),
            Ok(AttributeType::Graphs) => {
                Attr::Graphs(proto.graphs.iter().map(|bytes| self.graph(bytes, Some(graph))).collect::<Result<_>>()?)
            }
            Ok(AttributeType::SparseTensor) => {
                let bytes = proto.sparse_tensor.with_context(missing)?;
                Attr::Sparse(Box::new(read_tensor::sparse(&bytes, self.side_files)?.1))
            }
            Err(_) => Attr::Opaque(number),
        };
        Ok(Attribute { name: name.into(), value, extra })
    }
}

fn value_info(bytes: &Bytes) -> Result<(String, Declared)> {
    let (info, extra) = split::<proto::ValueInfoProto>(bytes)?;
    let (kind, type_extra) = split::<proto::TypeProto>(&info.r#type.unwrap_or_default())?;
    let tensor = kind.tensor_type.as_ref().map(tensor_type).transpose()?;
    Ok((info.name.unwrap_or_default(), Declared { tensor, type_extra, extra }))
}

fn tensor_type(bytes: &Bytes) -> Result<DeclaredTensor> {
    let (proto, extra) = split::<proto::TensorTypeProto>(bytes)?;
    let dim = |bytes: &Bytes| {
        let (dim, extra) = split::<proto::DimensionProto>(bytes)?;
        Ok(DeclaredDim { size: dim.dim_value, name: dim.dim_param, extra })
    };
    let shape = proto.shape.as_ref().map(|shape| shape.dim.iter().map(dim).collect::<Result<_>>()).transpose()?;
    Ok(DeclaredTensor { dtype: DType(proto.elem_type()), shape, extra })
}
