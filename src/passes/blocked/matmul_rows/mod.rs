//! A product with a constant matrix is a pointwise convolution, with a pixel for each row. The blocked kernel waits
//! less for its weights than MatMul does, and adds the bias and the residual itself. Between two such products, as in a
//! transformer's MLP, the rows stay blocked.

mod frame;
mod product;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::cost::Work;
use crate::ir::{BLOCKED_DOMAIN, Dim, GraphId, Model, NodeId, NodeView, Op, Use, Value, ValueId};
use crate::ops::{self, Conv, Window};
use crate::options::Goal;
use crate::rewrite::{Builder, Context, Patch, is_quantized};
use crate::target::NORMALIZES_FASTER_APART;
use crate::tensor::DType;
use frame::Frame;
use product::Product;

/// The share of a product's time that the blocked kernel saves, apart from its shorter wait for the weights.
const SAVING: f64 = 0.06;
/// It saves nothing on a matrix of fewer weights.
const SMALLEST: usize = 1 << 16;

pub fn convert(model: &mut Model, context: &Context) -> Result<usize> {
    let mut count = 0;
    for graph in model.graphs_under(GraphId::MAIN) {
        if let Some((patch, products)) = plan(model, context, graph) {
            patch.apply(model);
            model.import_opset(BLOCKED_DOMAIN, 1);
            count += products;
        }
    }
    Ok(count)
}

fn plan(model: &Model, context: &Context, graph: GraphId) -> Option<(Patch, usize)> {
    // With AVX2 the two kernels are as fast as each other.
    let block = model.block.filter(|&block| block > 8 || !context.options.cost_model)?;
    model.nodes_of(graph).find(|&node| Product::parse(model.view(node), block).is_some())?;
    let nodes = model.order(graph).into_iter().map(|node| model.view(node));
    let nodes: Vec<NodeView> = nodes.filter(|&node| !is_quantized(node) && !node.is_foldable()).collect();
    let mut rows = Rows {
        context,
        builder: Builder::at(*nodes.first()?),
        inner: inner_nodes(&nodes, block),
        twins: FxHashMap::default(),
        computed: FxHashSet::default(),
        views: FxHashMap::default(),
        open: FxHashSet::default(),
        frames: FxHashMap::default(),
        filters: FxHashMap::default(),
    };
    nodes.into_iter().for_each(|node| _ = rows.visit(node));
    (!rows.open.is_empty()).then(|| (rows.builder.finish(), rows.open.len()))
}

/// Whether `node` maps the elements of float32 operands that have the shape of its result, or are scalars.
fn is_uniform(node: NodeView) -> bool {
    let suits = |index| {
        node.dtype(index) == Some(DType::F32) && (node.shape(index) == node.result_shape() || is_scalar(node, index))
    };
    ops::is_elementwise(&node.op)
        && node.result().is_some_and(|result| result.facts.dtype == Some(DType::F32))
        && (0..ops::operand_count(node)).all(suits)
}

fn is_scalar(node: NodeView, index: usize) -> bool {
    node.is_scalar(index) && node.rank(index) <= Some(4)
}

/// The nodes whose results go to products alone, directly or through uniform operators.
fn inner_nodes(nodes: &[NodeView], block: usize) -> FxHashSet<NodeId> {
    let (mut inner, mut takes_rows) = (FxHashSet::default(), FxHashSet::default());
    for &node in nodes.iter().rev() {
        let is_taken = |used| matches!(used, Use::Node(reader, _) if takes_rows.contains(&reader));
        if node.result().is_some_and(|result| result.uses().all(is_taken)) {
            inner.insert(node.id);
        }
        if (inner.contains(&node.id) && is_uniform(node)) || Product::parse(node, block).is_some() {
            takes_rows.insert(node.id);
        }
    }
    inner
}

struct Rows<'m, 'c> {
    context: &'c Context<'c>,
    builder: Builder<'m>,
    inner: FxHashSet<NodeId>,
    /// Each value that exists as a blocked map too.
    twins: FxHashMap<ValueId, ValueId>,
    /// Those that were computed so.
    computed: FxHashSet<ValueId>,
    /// Twins as `[batch, blocks, rows, lanes]`.
    views: FxHashMap<ValueId, ValueId>,
    frames: FxHashMap<Vec<Dim>, Frame>,
    filters: FxHashMap<(ValueId, bool), ValueId>,
    /// The results of the new convolutions.
    open: FxHashSet<ValueId>,
}

impl<'m> Rows<'m, '_> {
    fn visit(&mut self, node: NodeView<'m>) -> Option<()> {
        self.builder.move_to(node);
        let (twin, last) = match Product::parse(node, self.builder.block()) {
            Some(product) if self.pays(node, &product) => (self.product(node, &product)?, product.last),
            None if is_uniform(node) && !self.computed.contains(&node.output(0)?) => (self.uniform(node)?, node),
            _ => return None,
        };
        let (result, shape) = (last.output(0)?, last.result_shape()?);
        let plain = self.frames.get(shape.split_last()?.1)?.plain(&mut self.builder, twin, shape)?;
        self.builder.replace(result, plain);
        self.twins.insert(result, twin);
        self.computed.insert(result);
        Some(())
    }

    fn pays(&self, node: NodeView, product: &Product) -> bool {
        let machine = &self.context.machine;
        let [input, output] =
            [node.value(0), node.result()].map(|value| value.map_or(0.0, |value| value.facts.guessed_len()));
        let unless = |is_spared: bool, work: Work| if is_spared { Work::default() } else { work };
        let quicker =
            machine.node(node) * SAVING + machine.matmul_wait(product.matrix.len() as f64 / machine.cores as f64);
        let saved =
            unless(product.matrix.len() < SMALLEST, quicker) + unless(product.last.id == node.id, machine.pass(output));
        let reorders = unless(node.input(0).is_some_and(|input| self.twins.contains_key(&input)), machine.pass(input))
            + unless(self.inner.contains(&product.last.id), machine.interleave(output));
        // Otherwise the rows would be reordered where they are widest.
        let is_expected = node.source(0).is_some_and(|source| self.inner.contains(&source.id))
            && node.input(0).is_some_and(|input| self.computed.contains(&input));
        // A reader that stays a MatMul keeps its own copy of the matrix.
        let may_copy =
            self.context.options.optimize_for == Goal::Speed || node.value(1).is_some_and(Value::has_one_reader);
        may_copy && (is_expected || self.context.pays(saved, reorders))
    }

    fn product(&mut self, node: NodeView, product: &Product) -> Option<ValueId> {
        let input = self.twin(node.input(0)?)?;
        let builder = &mut self.builder;
        let pack = || builder.constant("weight", product.filter(builder.block()));
        let weight = *self.filters.entry((node.input(1)?, product.is_transposed)).or_insert_with(pack);
        let conv = Conv {
            bias: builder.bias(product.bias.clone()),
            ..builder.blocked_conv(input, weight, Window::point(), 1)?
        };
        let result = builder.conv(&conv);
        self.open.insert(result);
        Some(result)
    }

    /// `node` on twins, if it lies between products or is a residual that one can take.
    fn uniform(&mut self, node: NodeView) -> Option<ValueId> {
        let maps = || {
            (0..ops::operand_count(node)).filter(|&index| !is_scalar(node, index)).filter_map(|index| node.input(index))
        };
        let is_computed = |input: ValueId| self.computed.contains(&input);
        let can_take = |input: ValueId| {
            let twin = self.twins.get(&input).filter(|_| is_computed(input) && node.model()[input].has_one_reader());
            twin.is_some_and(|twin| self.open.contains(twin))
        };
        // Older releases do better to fuse the Add with the normalization after it.
        let is_residual = matches!(node.op, Op::Add | Op::Sum)
            && self.context.machine.runtime >= NORMALIZES_FASTER_APART
            && (node.inputs.len(), maps().count()) == (2, 2)
            && maps().any(can_take);
        let is_between = self.inner.contains(&node.id) && maps().next().is_some() && maps().all(is_computed);
        (is_residual || is_between).then_some(())?;
        // The runtime applies a scalar in runs that end at the first axis of size 1, so here an element at a time.
        // The rest of the chain follows it into a view without the width, where the runtime can still find a Gelu.
        let is_viewed = !is_residual
            && (maps().count() < ops::operand_count(node) || maps().any(|input| self.views.contains_key(&input)));
        let operand = |index: usize| match node.input(index)? {
            scalar if is_scalar(node, index) => Some(scalar),
            map if is_viewed => self.view(map),
            map => self.twin(map),
        };
        let operands: Vec<ValueId> = (0..ops::operand_count(node)).map(operand).collect::<Option<_>>()?;
        let result = if is_residual { self.builder.op(Op::Add, &operands) } else { self.builder.copy(&operands) };
        if !is_viewed {
            return Some(result);
        }
        self.views.insert(node.output(0)?, result);
        let shape = self.builder.shape(self.twins[&maps().next()?])?;
        self.builder.reshape(result, &shape, &[])
    }

    fn view(&mut self, value: ValueId) -> Option<ValueId> {
        if !self.views.contains_key(&value) {
            let twin = self.twin(value)?;
            let ((batch, channels, rows, _), block) = (self.builder.blocked_shape(twin)?, self.builder.block());
            let shape = [batch, (channels / block).into(), rows, block.into()];
            self.views.insert(value, self.builder.reshape(twin, &shape, &[])?);
        }
        Some(self.views[&value])
    }

    fn twin(&mut self, value: ValueId) -> Option<ValueId> {
        if let Some(&twin) = self.twins.get(&value) {
            return Some(twin);
        }
        let leading = self.builder.shape(value)?.split_last()?.1.to_vec();
        if !self.frames.contains_key(&leading) {
            self.frames.insert(leading.clone(), Frame::new(&mut self.builder, value)?);
        }
        let twin = self.frames[&leading].blocked(&mut self.builder, value)?;
        self.twins.insert(value, twin);
        Some(twin)
    }
}
