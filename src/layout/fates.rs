//! Where each channel of a value ends up.
//!
//! After a Split or shuffle, a reader takes whole blocks for the sake of a few channels in each. A convolution can put
//! its outputs in any lanes, so it gives those that travel together blocks of their own.

use rustc_hash::FxHashMap;

use super::candidates::{Form, channels};
use super::channels::lanes_of;
use crate::ir::{Model, NodeView, Op, Use, ValueId};
use crate::ops::{self, Slice};
use crate::tensor::Lanes;

/// For values that are taken apart, a number for each channel. Channels with the same readers have the same number.
#[derive(Default)]
pub struct Fates(FxHashMap<ValueId, Vec<u64>>);

/// Any other reader may want the channels in order.
fn is_only_taken_apart(model: &Model, value: ValueId) -> bool {
    const MOST_READERS: usize = 16;
    let is_select = |op: &Op| matches!(op, Op::Concat | Op::Split | Op::Slice | Op::Gather);
    let selects = |used: Use| matches!(used, Use::Node(reader, _) if is_select(&model[reader].op));
    model[value].use_count() <= MOST_READERS && model[value].uses().all(selects)
}

impl Fates {
    /// `forms` are those that will be lowered, in order.
    pub fn new(forms: &[(NodeView, Form)]) -> Self {
        let mut fates = Self::default();
        for (node, form) in forms.iter().rev() {
            match form {
                Form::Select(picks) => fates.pass_up(*node, &form.reads(*node), picks),
                Form::Slice(slices) => {
                    let count = node.value(0).and_then(|input| channels(input).ok()).unwrap_or(0);
                    let picks = |slice: &Slice| Some(slice.indices(count).filter(|_| slice.axis == 1)?.collect());
                    fates.pass_up(*node, &form.reads(*node), slices.iter().find_map(picks).as_slice());
                }
                Form::Elementwise if ops::is_unary(&node.op) && node.private_source(0).is_some() => {
                    let later = node.output(0).and_then(|output| fates.0.remove(&output));
                    fates.0.extend(node.input(0).zip(later));
                }
                _ => {}
            }
        }
        fates
    }

    /// Each output of `node` has `picks` from the channels of `operands`, in a row.
    fn pass_up(&mut self, node: NodeView, operands: &[ValueId], picks: &[Vec<usize>]) {
        let widths: Vec<usize> = operands.iter().map(|&input| channels(&node.model()[input]).unwrap_or(0)).collect();
        let mut row = vec![0_u64; widths.iter().sum()];
        for (output, picks) in node.present_outputs().zip(picks) {
            let later = self.0.remove(&output);
            let own = xxhash_rust::xxh3::xxh3_64(&(output.index() as u64).to_le_bytes());
            for (at, &pick) in picks.iter().enumerate() {
                row[pick] = row[pick].wrapping_add(later.as_ref().map_or(own, |later| later[at]));
            }
        }
        let mut row = &row[..];
        for (&operand, width) in operands.iter().zip(widths) {
            let own;
            (own, row) = row.split_at(width);
            if is_only_taken_apart(node.model(), operand) {
                let fates = self.0.entry(operand).or_insert_with(|| vec![0; width]);
                fates.iter_mut().zip(own).for_each(|(fate, &more)| *fate = fate.wrapping_add(more));
            }
        }
    }

    /// Lanes for the `count` channels of `value`, in no more blocks than they need in order. The longest runs of one
    /// fate start blocks, as far as the spare lanes allow.
    pub fn lanes(&self, value: ValueId, count: usize, block: usize) -> Lanes {
        let Some(fates) = self.0.get(&value) else { return lanes_of(0..count, block) };
        let mut is_apart = vec![false; count];
        let (mut runs, mut end) = (Vec::new(), 0);
        for run in fates.chunk_by(|a, b| a == b) {
            runs.push(end..end + run.len());
            end += run.len();
        }
        runs.sort_by_key(|run| std::cmp::Reverse(run.len()));
        let (mut spare, mut apart) = (count.next_multiple_of(block) - count, Vec::new());
        for run in runs {
            let Some(left) = spare.checked_sub(run.len().next_multiple_of(block) - run.len()) else { break };
            spare = left;
            is_apart[run.clone()].fill(true);
            apart.push(run);
        }
        apart.sort_by_key(|run| run.start);
        let rest = lanes_of((0..count).filter(|&channel| !is_apart[channel]), block);
        let apart = apart.into_iter().map(|run| lanes_of(run, block));
        apart.chain([rest]).flat_map(|lanes| lanes.to_vec()).collect()
    }
}
