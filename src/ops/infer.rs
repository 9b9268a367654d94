//! Deriving what is known of each value from the graph's inputs. A file's `value_info` is often stale, so only its
//! element types are used.

use rustc_hash::FxHashMap;

use super::guesses::{self, Guesses};
use super::{
    Conv, Reduce, attention, blocked, contents, conv, einsum, elementwise, evaluate, is_elementwise, matmul, movement,
    pool, range, recurrent, reduce, reshape, resize,
};
use crate::ir::{
    Declared, DeclaredDim, Dim, Epoch, Facts, GraphId, Model, NodeId, NodeView, Op, Source, TRACKED, ValueId,
};
use crate::tensor::{DType, Interval};

/// What is known of each of the node's outputs.
pub fn infer(node: NodeView) -> Vec<Facts> {
    let mut all = match node.op {
        Op::Constant => evaluate::constant(node).iter().map(Facts::of).collect(),
        Op::If => branches(node).unwrap_or_default(),
        Op::Split => parts(node),
        Op::LSTM | Op::GRU => recurrent::outputs(node).unwrap_or_default(),
        _ => {
            let mut facts = Facts::new(dtype(node), shape(node).filter(|shape| is_plausible(shape)));
            facts.contents = contents::infer(node, &facts);
            facts.range = match (facts.dtype, &node.op) {
                (Some(DType::BOOL), _) => Some(Interval::UNIT),
                (Some(dtype), _) if dtype.is_integer() => Some(Interval::FINITE),
                (_, Op::ConstantOfShape) => evaluate::filler(node).and_then(|filler| filler.range()),
                (Some(dtype), _) if !dtype.is_float() => None,
                _ => range::infer(node),
            };
            vec![facts]
        }
    };
    all.resize_with(node.outputs.len(), Facts::default);
    let is_foldable = node.op.is_pure() && node.present_inputs().all(|input| node.scope.value(input).facts.is_foldable);
    all.iter_mut().for_each(|facts| facts.is_foldable = is_foldable);
    all
}

fn is_plausible(shape: &[Dim]) -> bool {
    let mut known = shape.iter().filter_map(Dim::known);
    shape.len() <= TRACKED
        && known.try_fold(128_i64, |product, size| product.checked_mul(size.max(1)).filter(|_| size >= 0)).is_some()
}

fn dtype(node: NodeView) -> Option<DType> {
    let given = |name| node.int(name).and_then(|number| number.try_into().ok()).map(DType).filter(|dtype| dtype.0 != 0);
    match node.op {
        _ if elementwise::is_comparison(&node.op) => Some(DType::BOOL),
        Op::IsInf | Op::IsNaN => Some(DType::BOOL),
        Op::Shape | Op::Size | Op::ArgMax | Op::ArgMin | Op::NonZero => Some(DType::I64),
        Op::Cast => given("to"),
        Op::CastLike | Op::Where | Op::RMSNormalization => node.dtype(1),
        Op::ConstantOfShape => evaluate::filler(node).map(|filler| filler.dtype()),
        Op::DequantizeLinear => given("output_dtype").or(node.dtype(1)),
        Op::QuantizeLinear if node.input(2).is_some() => node.dtype(2),
        Op::QuantizeLinear => given("output_dtype").or(Some(DType::U8)),
        Op::RandomNormalLike | Op::RandomUniformLike => given("dtype").or(node.dtype(0)),
        Op::Other(_) | Op::Loop => None,
        _ => node.dtype(0),
    }
}

fn shape(node: NodeView) -> Option<Vec<Dim>> {
    use Op::*;
    match node.op {
        _ if is_elementwise(&node.op) => elementwise::shape(node),
        _ if Reduce::is(&node.op) => reduce::shape(node),
        ArgMax | ArgMin => reduce::shape(node),
        Op::Conv | ConvTranspose | FusedConv | BlockedConv => conv::shape(node).or_else(|| vague_conv(node)),
        MaxPool | AveragePool | BlockedMaxPool | BlockedAveragePool => pool::shape(node),
        GlobalMaxPool | GlobalAveragePool | BlockedGlobalMaxPool | BlockedGlobalAveragePool => pool::global_shape(node),
        Resize | Upsample | BlockedUpsample => resize::shape(node),
        ReorderInput | ReorderOutput => blocked::reorder_shape(node),
        MatMul | Gemm => matmul::shape(node),
        Einsum => einsum::shape(node),
        Attention => attention::shape(node),
        Reshape | Flatten | Squeeze | Unsqueeze | Shape | Size | ConstantOfShape | Expand | Range => {
            reshape::shape(node)
        }
        Transpose | Concat | Slice | Gather | GatherElements | GatherND | Pad | Tile | DepthToSpace | SpaceToDepth => {
            movement::shape(node)
        }
        BatchNormalization
        | InstanceNormalization
        | LayerNormalization
        | GroupNormalization
        | LpNormalization
        | RMSNormalization
        | RotaryEmbedding
        | LRN
        | Softmax
        | LogSoftmax
        | CumSum
        | Trilu
        | ScatterND
        | ScatterElements
        | Dropout
        | CastLike
        | QuantizeLinear
        | DequantizeLinear
        | RandomNormalLike
        | RandomUniformLike => node.shape(0).map(<[Dim]>::to_vec),
        NonZero => Some(vec![node.rank(0).filter(|&rank| rank > 0)?.into(), Dim::unknown()]),
        TopK => Some(node.shape(0)?.iter().map(Dim::similar).collect()),
        GridSample => {
            let (input, grid) = (node.shape(0)?.get(..2)?, node.shape(1)?);
            Some([input, grid.get(1..grid.len().checked_sub(1)?)?].concat())
        }
        RoiAlign => {
            let size = ["output_height", "output_width"].map(|name| Dim::Known(node.int(name).unwrap_or(1)));
            let count = node.shape(1).and_then(<[Dim]>::first).cloned().unwrap_or_else(Dim::unknown);
            Some([&[count, node.shape(0)?.get(1)?.clone()], &size[..]].concat())
        }
        _ => None,
    }
}

/// A convolution that has no typed view still keeps its batch and rank.
fn vague_conv(node: NodeView) -> Option<Vec<Dim>> {
    let (batch, rest) = node.shape(0)?.split_first()?;
    Some([batch.clone()].into_iter().chain(rest.iter().map(Dim::similar)).collect())
}

fn parts(node: NodeView) -> Vec<Facts> {
    let Some(input) = node.facts(0) else { return Vec::new() };
    let like_input = Facts { dtype: input.dtype, range: input.range, ..Facts::default() };
    let (Some((axis, sizes)), Some(shape)) = (movement::split(node), &input.shape) else {
        return vec![like_input; node.outputs.len()];
    };
    let mut items = input.contents.as_ref().filter(|_| shape.len() == 1).map(|items| items.iter().cloned());
    let part = |size: Dim| {
        items = items.take().filter(|_| size.size().is_some());
        let contents = items.as_mut().zip(size.size()).map(|(items, len)| items.take(len).collect());
        Facts { shape: Some([&shape[..axis], &[size], &shape[axis + 1..]].concat()), contents, ..like_input.clone() }
    };
    sizes.into_iter().map(part).collect()
}

/// What both branches of an If agree on.
fn branches(node: NodeView) -> Option<Vec<Facts>> {
    let model = node.model();
    let results = |name| Some(model[node.subgraph(name)?].outputs().iter().map(|port| &model[port.value].facts));
    let agreed = |(a, b): (&Facts, &Facts)| {
        let shapes = a.shape.as_ref().zip(b.shape.as_ref()).filter(|(a, b)| a.len() == b.len());
        let shape =
            shapes.map(|(a, b)| a.iter().zip(b).map(|(a, b)| if a == b { a.clone() } else { a.similar() }).collect());
        Facts { range: a.range.zip(b.range).map(|(a, b)| a.union(b)), ..Facts::new(a.dtype.or(b.dtype), shape) }
    };
    Some(results("then_branch")?.zip(results("else_branch")?).map(agreed).collect())
}

/// The better of two sets of facts about one value. Other values are described in terms of the symbols in `old`, so
/// those yield only to numbers and to symbols from before `epoch`.
pub fn merge(old: &Facts, new: Facts, epoch: Option<Epoch>) -> Facts {
    let is_better = |new: &Dim| new.known().is_some() || epoch.is_some_and(|epoch| !new.has_symbol_since(epoch));
    let better = |old: &Dim, new: Dim| if old.known().is_none() && is_better(&new) { new } else { old.clone() };
    let shape = match (&old.shape, new.shape) {
        (Some(old), Some(new)) if old.len() == new.len() => {
            Some(old.iter().zip(new).map(|(old, new)| better(old, new)).collect())
        }
        (old, new) => new.or_else(|| old.clone()),
    };
    let contents = match (&old.contents, new.contents) {
        (Some(old), Some(new)) if old.len() == new.len() => {
            let item = |(old, new): (&Option<Dim>, Option<Dim>)| match (old, new) {
                (Some(old), Some(new)) => Some(better(old, new)),
                (old, new) => new.or_else(|| old.clone()),
            };
            Some(old.iter().zip(new).map(item).collect())
        }
        (old, new) => new.or_else(|| old.clone()),
    };
    // Folding may since have hidden the constant that amplified the value.
    let range = new.range.or(old.range).map(|range| range.amplified_if(old.range.is_some_and(|old| old.is_amplified)));
    Facts { dtype: new.dtype.or(old.dtype), shape, contents, range, is_foldable: new.is_foldable || old.is_foldable }
}

/// Infers a node's outputs again. Returns whether anything was learned.
pub fn refresh(model: &mut Model, node: NodeId) -> bool {
    learn_from_filter(model, node);
    let epoch = Epoch::now();
    let mut changed = false;
    for (index, facts) in infer(model.view(node)).into_iter().enumerate() {
        let Some(value) = model[node].output(index).map(|output| &mut model[output]) else { continue };
        let mut facts = merge(&value.facts, facts, Some(epoch));
        facts.dtype = facts.dtype.or_else(|| declared_dtype(value.declared.as_ref()?));
        changed |= facts != value.facts;
        value.facts = facts;
    }
    changed
}

/// A convolution runs only on the type, rank and channels that its filter asks for.
fn learn_from_filter(model: &mut Model, node: NodeId) {
    let view = model.view(node);
    let is_vague = view.dtype(0).is_none() || view.shape(0).and_then(|shape| shape.get(1)?.known()).is_none();
    let conv = if is_vague && matches!(view.op, Op::Conv | Op::ConvTranspose) { Conv::parse(view) } else { None };
    let Some(conv) = conv.filter(|conv| model.home(conv.input) == Some(view.graph)) else { return };
    let rank = conv.window.extents.len() + 2;
    let shape = (0..rank)
        .map(|axis| if axis == 1 { conv.inputs.into() } else { Dim::symbol(None, guesses::usual(axis, rank)) });
    let learned = Facts::new(view.dtype(1), Some(shape.collect()));
    learn(model, conv.input, learned);
}

/// Adds `facts` that the runtime's own inference does not have.
pub fn learn(model: &mut Model, value: ValueId, facts: Facts) {
    model.has_learned_shapes = true;
    model.has_learned_ranks |= model[value].shape().is_none();
    model[value].facts = merge(&model[value].facts, facts, None);
}

fn declared_dtype(declared: &Declared) -> Option<DType> {
    declared.tensor.as_ref().map(|tensor| tensor.dtype).filter(|dtype| dtype.0 != 0)
}

/// Forgets what was known, and infers every value under the main graph.
pub fn infer_model(model: &mut Model) {
    infer_with(model, &Guesses::default());
    let guesses = guesses::revised(model);
    if !guesses.is_empty() {
        infer_with(model, &guesses);
    }
}

fn infer_with(model: &mut Model, guesses: &Guesses) {
    for id in model.value_ids() {
        model[id].facts = match &model[id].source {
            Source::Constant(tensor) => Facts::of(tensor),
            Source::Sparse(_, sparse) => {
                Facts::new(Some(sparse.values.dtype()), Some(sparse.dims.iter().copied().map(Dim::Known).collect()))
            }
            _ => Facts::default(),
        };
    }
    let mut symbols = FxHashMap::default();
    for graph in model.graphs_under(GraphId::MAIN) {
        // The runtime checks only the main graph's inputs. A loop's may change shape from one turn to the next.
        let is_main = graph == GraphId::MAIN;
        for port in model[graph].inputs.clone() {
            let rank = port.declared.shape().map_or(0, <[_]>::len);
            let guess = |axis| guesses.get(&(port.value, axis)).copied().unwrap_or(guesses::usual(axis, rank));
            let size = |(axis, dim): (usize, &DeclaredDim)| match (dim.fixed(), dim.symbol()) {
                (fixed, _) if !is_main => Dim::symbol(None, fixed.unwrap_or(guess(axis))),
                (Some(size), _) => Dim::Known(size),
                (_, Some(name)) => {
                    symbols.entry(name.to_owned()).or_insert_with(|| Dim::symbol(Some(name), guess(axis))).clone()
                }
                _ => Dim::symbol(None, guess(axis)),
            };
            let shape = port.declared.shape().map(|dims| dims.iter().enumerate().map(size).collect::<Vec<_>>());
            let shape = shape.filter(|shape| is_plausible(shape) && (is_main || rank > 0));
            let value = &mut model[port.value];
            let is_finite = is_main && !matches!(&value.source, Source::Default(_, tensor) if tensor.range().is_none());
            value.facts = Facts {
                range: is_finite.then_some(Interval::FINITE),
                ..Facts::new(declared_dtype(&port.declared), shape)
            };
        }
    }
    for node in model.deep_order(GraphId::MAIN) {
        refresh(model, node);
    }
}
