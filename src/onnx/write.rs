//! From the IR to the layout of a file.

use bytes::Bytes;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
use rustc_hash::{FxHashMap, FxHashSet};

use super::proto::{self, attribute_proto::AttributeType};
use crate::ir::{
    Attr, Attribute, Declared, DeclaredDim, Function, GraphId, Model, NodeId, Source, SparseTensor, ValueId,
};
use crate::tensor::{Rope, Tensor};

/// Smaller initializers stay in the model, where shape inference can read them.
const SMALLEST_EXTERNAL: usize = 1024;
/// Runtimes map external tensors in place, which needs whole pages. Windows maps in units of 64 KiB.
const ALIGNMENTS: [(usize, usize); 3] = [(1 << 20, 1 << 16), (1 << 14, 1 << 12), (0, 64)];

/// The model's file and its data file, which is empty without a `location` for it. The model must be settled.
pub fn lay_out(model: &Model, location: Option<&str>) -> (Rope, Rope) {
    let mut writer = Writer { model, initializers: model.initializers(GraphId::MAIN), location, data: Rope::default() };
    let entry = |(key, value): &(String, String)| entry(key, value);
    let mut rope =
        message(&proto::ModelProto { ir_version: Some(model.ir_version), ..Default::default() }, &model.extra);
    rope.nest(7, writer.graph(GraphId::MAIN));
    let rest = proto::ModelProto {
        opset_import: opsets(&model.opsets),
        metadata_props: model.metadata.iter().map(entry).collect(),
        training_info: model.training.clone(),
        ..Default::default()
    };
    rope.push(&rest.encode_to_vec());
    for function in &model.functions {
        writer.initializers = model.initializers(function.body);
        rope.nest(25, writer.function(function));
    }
    (rope, writer.data)
}

fn encoded(fields: &impl Message, extra: &[u8]) -> Vec<u8> {
    let mut bytes = fields.encode_to_vec();
    bytes.extend_from_slice(extra);
    bytes
}

fn message(fields: &impl Message, extra: &[u8]) -> Rope {
    encoded(fields, extra).into()
}

impl Rope {
    /// Starts a length-delimited field.
    fn open(&mut self, field: u32, len: usize) {
        let mut header = [0; 16];
        let mut rest = &mut header[..];
        encode_key(field, WireType::LengthDelimited, &mut rest);
        encode_varint(len as u64, &mut rest);
        let unused = rest.len();
        self.push(&header[..header.len() - unused]);
    }

    fn nest(&mut self, field: u32, message: Self) {
        self.open(field, message.len());
        self.append(message);
    }
}

fn entry(key: &str, value: &str) -> proto::StringStringEntryProto {
    proto::StringStringEntryProto { key: Some(key.to_owned()), value: Some(value.to_owned()) }
}

fn opsets(opsets: &[(String, i64)]) -> Vec<proto::OperatorSetIdProto> {
    let import = |(domain, version): &(String, i64)| proto::OperatorSetIdProto {
        domain: Some(domain.clone()),
        version: Some(*version),
    };
    opsets.iter().map(import).collect()
}

fn non_empty(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

struct Writer<'a> {
    model: &'a Model,
    initializers: FxHashMap<GraphId, Vec<ValueId>>,
    location: Option<&'a str>,
    data: Rope,
}

impl Writer<'_> {
    fn name(&self, value: ValueId) -> &str {
        &self.model[value].name
    }

    fn graph(&mut self, id: GraphId) -> Rope {
        let (model, graph) = (self.model, &self.model[id]);
        let (mut rope, order) = (Rope::default(), model.order(id));
        for &node in &order {
            rope.nest(1, self.node(node));
        }
        rope.push(&proto::GraphProto { name: Some(graph.name.clone()), ..Default::default() }.encode_to_vec());

        let mut listed = Vec::new();
        for value in self.initializers.remove(&id).unwrap_or_default() {
            let name = &model[value].name;
            match &model[value].source {
                Source::Sparse(_, sparse) => rope.nest(15, self.sparse(name, sparse)),
                Source::Default(_, tensor) => rope.nest(5, self.tensor(name, tensor, true)),
                Source::Constant(tensor) => {
                    rope.nest(5, self.tensor(name, tensor, true));
                    if model.ir_version < 4 {
                        let shape = tensor.dims().iter().map(|&size| DeclaredDim::sized(size)).collect();
                        listed.push(value_info(name, &Declared::tensor(tensor.dtype(), Some(shape))));
                    }
                }
                Source::Input(_) | Source::Node(_) => {}
            }
        }
        let inputs = graph.inputs.iter().map(|port| value_info(self.name(port.value), &port.declared));
        inputs.chain(listed).for_each(|input| rope.nest(11, input));
        for port in graph.outputs() {
            rope.nest(12, value_info(self.name(port.value), &port.declared));
        }
        let outputs: FxHashSet<ValueId> = graph.outputs().iter().map(|port| port.value).collect();
        for value in
            order.iter().flat_map(|&node| model[node].present_outputs()).filter(|value| !outputs.contains(value))
        {
            if let Some(declared) = &model[value].declared {
                rope.nest(13, value_info(self.name(value), declared));
            }
        }
        rope.push(&graph.extra);
        rope
    }

    fn function(&mut self, function: &Function) -> Rope {
        let body = &self.model[function.body];
        let header = proto::FunctionProto {
            name: Some(function.name.name.clone()),
            domain: Some(function.name.domain.clone()),
            overload: non_empty(&function.name.overload),
            input: body.inputs.iter().map(|port| self.name(port.value).to_owned()).collect(),
            output: body.outputs().iter().map(|port| self.name(port.value).to_owned()).collect(),
            opset_import: opsets(&function.opsets),
            attribute: function.parameters.clone(),
            ..Default::default()
        };
        let mut rope = message(&header, &function.extra);
        for node in self.model.order(function.body) {
            rope.nest(7, self.node(node));
        }
        for default in &function.defaults {
            rope.nest(11, self.attribute(default));
        }
        rope
    }

    fn node(&mut self, id: NodeId) -> Rope {
        let node = &self.model[id];
        let names = |values: &[Option<ValueId>]| {
            values.iter().map(|value| value.map_or("", |value| self.name(value)).to_owned()).collect()
        };
        let header = proto::NodeProto {
            input: names(&node.inputs),
            output: names(&node.outputs),
            name: non_empty(&node.name),
            op_type: Some(node.op.name().to_owned()),
            domain: non_empty(node.op.domain()),
            overload: non_empty(node.op.overload()),
            attribute: Vec::new(),
        };
        let mut rope = message(&header, &node.extra);
        for attribute in &node.attributes {
            rope.nest(5, self.attribute(attribute));
        }
        rope
    }

    fn attribute(&mut self, attribute: &Attribute) -> Rope {
        let mut header = proto::AttributeProto { name: Some(attribute.name.to_string()), ..Default::default() };
        let mut nested = Vec::new();
        header.r#type = Some(type_number(&attribute.value));
        match &attribute.value {
            Attr::Float(value) => header.f = Some(*value),
            Attr::Int(value) => header.i = Some(*value),
            Attr::String(value) => header.s = Some(value.clone()),
            Attr::Floats(values) => header.floats.clone_from(values),
            Attr::Ints(values) => header.ints.clone_from(values),
            Attr::Strings(values) => header.strings.clone_from(values),
            Attr::Tensor(tensor) => nested.push((5, self.tensor("", tensor, false))),
            Attr::Tensors(all) => nested.extend(all.iter().map(|tensor| (10, self.tensor("", tensor, false)))),
            Attr::Graph(graph) => nested.push((6, self.graph(*graph))),
            Attr::Graphs(all) => nested.extend(all.iter().map(|&graph| (11, self.graph(graph)))),
            Attr::Sparse(sparse) => nested.push((22, self.sparse("", sparse))),
            Attr::Reference(name, _) => header.ref_attr_name = Some(name.clone()),
            Attr::Opaque(_) => {}
        }
        let mut rope = message(&header, &attribute.extra);
        nested.into_iter().for_each(|(field, message)| rope.nest(field, message));
        rope
    }

    fn sparse(&mut self, name: &str, sparse: &SparseTensor) -> Rope {
        let mut rope =
            message(&proto::SparseTensorProto { dims: sparse.dims.clone(), ..Default::default() }, &sparse.extra);
        rope.nest(1, self.tensor(name, &sparse.values, false));
        rope.nest(2, self.tensor("", &sparse.indices, false));
        rope
    }

    fn tensor(&mut self, name: &str, tensor: &Tensor, is_initializer: bool) -> Rope {
        let mut header = proto::TensorProto {
            dims: tensor.dims().iter().map(|&size| size as i64).collect(),
            data_type: Some(tensor.dtype().0),
            name: non_empty(name),
            ..Default::default()
        };
        let len = tensor.byte_len();
        if let Some(strings) = tensor.strings() {
            header.string_data = strings.to_vec();
        } else if let Some(location) = self.location.filter(|_| is_initializer && len >= SMALLEST_EXTERNAL) {
            let alignment = ALIGNMENTS.iter().find(|(from, _)| len >= *from).map_or(1, |rule| rule.1);
            self.data.align(alignment);
            let offset = self.data.len();
            self.data.push_tensor(tensor);
            header.data_location = Some(1);
            header.external_data = vec![
                entry("location", location),
                entry("offset", &offset.to_string()),
                entry("length", &len.to_string()),
            ];
        } else {
            let mut rope = message(&header, tensor.extra());
            rope.open(9, len);
            rope.push_tensor(tensor);
            return rope;
        }
        message(&header, tensor.extra())
    }
}

fn type_number(value: &Attr) -> i32 {
    let known = match value {
        Attr::Float(_) => AttributeType::Float,
        Attr::Int(_) => AttributeType::Int,
        Attr::String(_) => AttributeType::String,
        Attr::Tensor(_) => AttributeType::Tensor,
        Attr::Graph(_) => AttributeType::Graph,
        Attr::Floats(_) => AttributeType::Floats,
        Attr::Ints(_) => AttributeType::Ints,
        Attr::Strings(_) => AttributeType::Strings,
        Attr::Tensors(_) => AttributeType::Tensors,
        Attr::Graphs(_) => AttributeType::Graphs,
        Attr::Sparse(_) => AttributeType::SparseTensor,
        Attr::Reference(_, number) | Attr::Opaque(number) => return *number,
    };
    known.into()
}

fn value_info(name: &str, declared: &Declared) -> Rope {
    let tensor_type = declared.tensor.as_ref().map(|tensor| {
        let dim = |dim: &DeclaredDim| {
            encoded(&proto::DimensionProto { dim_value: dim.size, dim_param: dim.name.clone() }, &dim.extra).into()
        };
        let shape = tensor.shape.as_ref().map(|shape| proto::TensorShapeProto { dim: shape.iter().map(dim).collect() });
        encoded(&proto::TensorTypeProto { elem_type: Some(tensor.dtype.0), shape }, &tensor.extra).into()
    });
    let kind = Bytes::from(encoded(&proto::TypeProto { tensor_type }, &declared.type_extra));
    let info =
        proto::ValueInfoProto { name: Some(name.to_owned()), r#type: Some(kind).filter(|kind| !kind.is_empty()) };
    message(&info, &declared.extra)
}
