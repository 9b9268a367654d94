//! Einsum.

use std::collections::BTreeMap;

use super::broadcast;
use crate::ir::{Dim, NodeView};

const ELLIPSIS: &str = "...";

pub(super) fn shape(node: NodeView) -> Option<Vec<Dim>> {
    let equation = node.string("equation")?.replace(' ', "");
    let (terms, result) = equation.split_once("->").map_or((&*equation, None), |(terms, result)| (terms, Some(result)));
    (terms.split(',').count() == node.inputs.len()).then_some(())?;
    let (mut sizes, mut unnamed) = (BTreeMap::<u8, Vec<Dim>>::new(), Vec::new());
    for (index, term) in terms.split(',').enumerate() {
        let (before, after) = term.split_once(ELLIPSIS).unwrap_or((term, ""));
        let (leading, rest) = node.shape(index)?.split_at_checked(before.len())?;
        let (middle, trailing) = rest.split_at_checked(rest.len().checked_sub(after.len())?)?;
        unnamed = broadcast(&unnamed, middle).filter(|_| middle.is_empty() || term.contains(ELLIPSIS))?;
        for (letter, size) in before.bytes().chain(after.bytes()).zip(leading.iter().chain(trailing)) {
            sizes.entry(letter).or_default().push(size.clone());
        }
    }
    // An axis of size 1 broadcasts against another with the same letter.
    let size = |letter: u8| {
        let mut all = sizes.get(&letter)?.chunks(1);
        all.try_fold(Vec::new(), |joined, size| broadcast(&joined, size))?.pop()
    };
    let named = |letters: &str| letters.bytes().map(size).collect::<Option<Vec<Dim>>>();
    // The runtime and the specification differ on capitals in a result that is left implicit.
    (result.is_some() || !terms.contains(char::is_uppercase)).then_some(())?;
    let lone: String = sizes.iter().filter(|entry| entry.1.len() == 1).map(|entry| char::from(*entry.0)).collect();
    match result.map_or(Some(("", &*lone)), |result| result.split_once(ELLIPSIS)) {
        Some((before, after)) => Some([named(before)?, unnamed, named(after)?].concat()),
        None => named(result?),
    }
}
