//! Getting a value's parts into the form that a reader needs: trimmed, joined, or in given lanes.

use super::{Lowering, Piece};
use crate::cost::ConvShape;
use crate::ir::ValueId;
use crate::layout::channels::{Blocked, Part, lanes_of};
use crate::ops::{Slice, Window};
use crate::tensor::Lanes;

impl Lowering<'_> {
    /// `part` without the blocks at either end that hold no channel. This copies.
    pub fn trim(&mut self, part: &Part) -> Option<Part> {
        let live = part.live(self.block);
        if live.len() == part.lanes.len() {
            return Some(part.clone());
        }
        let value = self.builder.slice(part.value, &[Slice::new(1, live.start as i64, live.end as i64)])?;
        Some(Part { value, lanes: part.lanes[live].into(), ..*part })
    }

    /// `blocked` as one trimmed tensor.
    pub fn join(&mut self, blocked: &Blocked) -> Option<Part> {
        let blocked = self.reusing_joins(blocked.clone());
        let pieces: Vec<Piece> = blocked.parts.iter().map(|part| (part.value, part.live(self.block))).collect();
        let trimmed: Vec<Part> = blocked.parts.iter().map(|part| self.trim(part)).collect::<Option<_>>()?;
        if let [only] = &trimmed[..] {
            return Some(only.clone());
        }
        let value = self.builder.concat(&trimmed.iter().map(|part| part.value).collect::<Vec<_>>(), 1);
        self.joins.insert(pieces[0].0, (pieces, value));
        Some(Part::new(value, trimmed.iter().flat_map(|part| part.lanes.iter().copied()).collect()))
    }

    /// `blocked`, with any leading parts that have been joined already read from that Concat.
    pub fn reusing_joins(&self, mut blocked: Blocked) -> Blocked {
        while let Some((pieces, value)) = self.joins.get(&blocked.parts[0].value)
            && let Some(leading) = blocked.parts.get(..pieces.len())
            && leading.iter().zip(pieces).all(|(part, piece)| (part.value, part.live(self.block)) == *piece)
        {
            let lanes = leading.iter().flat_map(|part| part.lanes[part.live(self.block)].iter().copied()).collect();
            blocked.parts.splice(..pieces.len(), [Part::new(*value, lanes)]);
        }
        blocked
    }

    /// `blocked` with the channels of its sparse parts gathered in one, if that costs less than `reader` would spend on
    /// their holes.
    pub fn compacted(&mut self, blocked: Blocked, reader: &ConvShape) -> Option<Blocked> {
        let live = |part: &Part| part.live(self.block).len();
        let is_sparse = |part: &Part| {
            4 * part.lanes.iter().flatten().count() <= 3 * live(part) && self.builder.value(part.value).is_finite()
        };
        let (sparse, mut parts): (Vec<Part>, Vec<Part>) = blocked.parts.iter().cloned().partition(is_sparse);
        let channels = sparse.iter().flat_map(|part| part.lanes.iter().flatten()).map(|&channel| channel as usize);
        let (held, lanes) = (sparse.iter().map(live).sum(), lanes_of(channels, self.block));
        // A filter that only picks lanes is never wider than this, so it is not compacted in turn.
        if lanes.len() == held || reader.outputs <= blocked.channels.next_multiple_of(self.block) {
            return Some(blocked);
        }
        let machine = &self.context.machine;
        let picker = ConvShape::sliding(&Window::point(), &self.builder.shape(sparse[0].value)?, held, lanes.len(), 1)?;
        let reading = |inputs: usize| machine.conv(&ConvShape { inputs, ..*reader });
        if !self.context.pays(reading(held), machine.conv(&picker) + reading(lanes.len())) {
            return Some(blocked);
        }
        parts.push(Part::new(self.pick_lanes(&sparse, blocked.channels, &lanes)?, lanes));
        Some(Blocked::new(parts))
    }

    /// `blocked` without holes, if a trip through the plain layout costs less than `reader` would spend on them.
    pub fn closed_up(&mut self, blocked: Blocked, reader: &ConvShape) -> Option<Blocked> {
        let machine = &self.context.machine;
        let held: usize = blocked.parts.iter().map(|part| part.live(self.block).len()).sum();
        let (holey, closed) = (ConvShape { inputs: held, ..*reader }, machine.padded(blocked.channels));
        // A filter that only picks lanes gains nothing, and may not be given all the channels.
        let is_heavy = reader.taps() > 1.0 || reader.outputs > closed;
        if closed == held || !is_heavy || !self.context.options.cost_model {
            return Some(blocked);
        }
        let len = holey.input_len();
        let trip = (machine.copy(len, len / held as f64) + machine.reorder(len)) * 2.0;
        if !self.context.pays(machine.conv(&holey), trip + machine.conv(&ConvShape { inputs: closed, ..*reader })) {
            return Some(blocked);
        }
        Some(Blocked::new(vec![self.rearranged(&blocked, &lanes_of(0..blocked.channels, self.block))?]))
    }

    /// `value` in as many parts as an operator should be repeated for, each trimmed where that pays.
    pub fn read_parts(&mut self, value: ValueId) -> Option<Vec<Part>> {
        const MOST_PARTS: usize = 4;
        let blocked = self.read(value)?;
        let blocked = self.reusing_joins(blocked);
        let (machine, len) = (&self.context.machine, self.builder.model()[value].facts.guessed_len());
        let is_cheap =
            machine.time(machine.pass(0.0) * 3.0 * (blocked.parts.len() - 1) as f64) < machine.time(machine.pass(len));
        if blocked.parts.len() > MOST_PARTS || (!is_cheap && self.context.options.cost_model) {
            return Some(vec![self.join(&blocked)?]);
        }
        blocked.parts.iter().map(|part| self.trim(part)).collect()
    }

    /// Applies an operator that treats each lane alone to every part of `value`.
    pub fn each_part(
        &mut self,
        value: ValueId,
        mut apply: impl FnMut(&mut Self, &Part) -> Option<ValueId>,
    ) -> Option<Blocked> {
        let parts =
            self.read_parts(value)?.iter().map(|part| Some(part.holding(apply(self, part)?))).collect::<Option<_>>()?;
        Some(Blocked::new(parts))
    }

    /// Channels of `value` in exactly `lanes`, by the cheapest means.
    pub fn conform(&mut self, value: ValueId, lanes: &Lanes) -> Option<ValueId> {
        let blocked = self.read(value)?;
        if let Some(part) = blocked.parts.iter().find(|part| part.lanes == *lanes) {
            return Some(part.value);
        }
        if let Some(tensor) = self.builder.model()[value].constant() {
            return Some(self.pack(tensor, tensor.dims().len(), lanes.clone()).value);
        }
        if self.can_redo(value) {
            return self.redo(value, lanes);
        }
        let whole = self.join(&blocked)?;
        if let Some(start) = whole
            .lanes
            .windows(lanes.len())
            .step_by(self.block)
            .position(|window| lanes.iter().zip(window).all(|(wanted, held)| wanted.is_none() || wanted == held))
        {
            let start = start * self.block;
            let slice = [Slice::new(1, start as i64, (start + lanes.len()) as i64)];
            return if lanes.len() == whole.lanes.len() {
                Some(whole.value)
            } else {
                self.builder.slice(whole.value, &slice)
            };
        }
        // Picking lanes with a 1x1 filter costs a pass for each block that it reads.
        if whole.lanes.len() <= 4 * self.block && self.builder.value(whole.value).is_finite() {
            return self.pick_lanes(&[whole], blocked.channels, lanes);
        }
        Some(self.round_trip(&blocked, lanes, "its operands have their channels in different lanes")?.value)
    }
}
