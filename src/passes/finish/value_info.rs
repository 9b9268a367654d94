//! The shapes that the output declares for its inner values.

use rustc_hash::FxHashMap;

use crate::ir::{Declared, DeclaredDim, Dim, GraphId, Model, Op};
use crate::tensor::DType;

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

/// A blocked Conv adds into its Sum's buffer if the runtime knows that their sizes are equal, and otherwise copies it
/// first. At dynamic sizes it knows that only from names, so each such pair gets the same ones.
pub fn name_sums(model: &mut Model) {
    let mut names: FxHashMap<Dim, usize> = FxHashMap::default();
    for node in model.deep_order(GraphId::MAIN) {
        let node = model.view(node);
        let (Op::BlockedConv, Some(sum), Some(result), Some(shape)) =
            (&node.op, node.input(3), node.output(0), node.result_shape())
        else {
            continue;
        };
        if shape.iter().all(|size| size.known().is_some()) || model[sum].producer().is_none() {
            continue;
        }
        let mut dim = |size: &Dim| {
            let next = names.len();
            DeclaredDim {
                name: size.known().is_none().then(|| format!("nchwc_{}", names.entry(size.clone()).or_insert(next))),
                ..DeclaredDim::default()
            }
        };
        let declared = Declared::tensor(DType::F32, Some(shape.iter().map(&mut dim).collect()));
        for value in [sum, result] {
            model[value].declared.get_or_insert_with(|| Box::new(declared.clone()));
        }
    }
}
