//! The shapes that the output declares for its inner values.

use rustc_hash::FxHashMap;

use crate::ir::{Declared, DeclaredDim, Dim, GraphId, Model, Op, Use};

/// The runtime trusts a stale `value_info` where it cannot infer a size itself. Entries stay where they are all that
/// is known, and otherwise keep only their type and doc string.
pub fn drop_inferred(model: &mut Model) {
    for value in model.value_ids() {
        let is_inferred = model[value].producer().is_some_and(|node| !matches!(model[node].op, Op::Other(_)))
            && model[value].shape().is_some();
        if let Some(mut declared) =
            model[value].declared.take_if(|_| is_inferred).filter(|declared| !declared.extra.is_empty())
        {
            declared.tensor.iter_mut().for_each(|tensor| tensor.shape = None);
            model[value].declared = Some(declared);
        }
    }
}

/// Tells the runtime which dynamic sizes are equal, by giving them the same names, where its own inference falls short.
///
/// - A blocked Conv adds into its Sum's buffer only if their sizes are known to be equal, and otherwise copies it.
/// - At opset 10 a Slice is taken to keep a dynamic size, and new nodes would then share buffers that do not fit.
pub fn name_sizes(model: &mut Model) {
    let mut names: FxHashMap<Dim, usize> = FxHashMap::default();
    for node in model.deep_order(GraphId::MAIN) {
        let node = model.view(node);
        let (Some(result), Some(shape)) = (node.output(0), node.result_shape()) else { continue };
        let sum =
            node.of(Op::BlockedConv).and_then(|conv| conv.input(3)).filter(|&sum| model[sum].producer().is_some());
        let is_misjudged = node.op == Op::Slice && node.opset() == 10;
        let is_dynamic = shape.iter().any(|size| size.known().is_none());
        let Some(dtype) = node.dtype(0).filter(|_| is_dynamic && (sum.is_some() || is_misjudged)) else { continue };
        let mut dim = |size: &Dim| {
            let next = names.len();
            let name = size.known().is_none().then(|| format!("nchwc_{}", names.entry(size.clone()).or_insert(next)));
            DeclaredDim { name, ..DeclaredDim::default() }
        };
        let declared = Declared::tensor(dtype, Some(shape.iter().map(&mut dim).collect()));
        for value in sum.into_iter().chain([result]) {
            model[value].declared.get_or_insert_with(|| Box::new(declared.clone()));
        }
        // An output is declared by its port. One that states a shape overrides inference already.
        for used in model[result].uses().filter(|_| is_misjudged).collect::<Vec<_>>() {
            if let Use::Output(graph, slot) = used
                && let Some(port) = &mut model[graph].declared_output_mut(slot as usize).tensor
            {
                port.shape = port.shape.take().or_else(|| declared.shape().map(<[_]>::to_vec));
            }
        }
    }
}
