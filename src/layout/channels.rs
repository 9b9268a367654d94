//! Channel maps: which lane of which physical tensor holds each logical channel.
//!
//! Concat, Split, Slice and shuffles of channels only make a new map. The next filter absorbs it for free.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::ir::ValueId;
use crate::tensor::Lanes;

/// One physical blocked tensor. Its holes hold anything: padding, or channels of some other value.
#[derive(Clone, Debug)]
pub struct Part {
    pub value: ValueId,
    pub lanes: Lanes,
    /// Whether the holes are known to be zero, even if the channels are not finite.
    pub has_zero_holes: bool,
}

/// A logical tensor, whose every channel lies in exactly one lane of one part.
#[derive(Clone, Debug)]
pub struct Blocked {
    pub parts: Vec<Part>,
    pub channels: usize,
}

/// `channels` in order, with holes up to a whole block.
pub fn lanes_of(channels: impl IntoIterator<Item = usize>, block: usize) -> Lanes {
    let mut lanes: Vec<Option<u32>> = channels.into_iter().map(|channel| Some(channel as u32)).collect();
    lanes.resize(lanes.len().next_multiple_of(block), None);
    lanes.into()
}

/// `channels` in order, in groups of `size` that each have holes up to the same number of whole blocks.
pub fn lanes_in_groups(channels: usize, size: usize, block: usize) -> Lanes {
    let group = |first: usize| {
        (0..size.next_multiple_of(block))
            .map(move |at| (at < size && first + at < channels).then_some((first + at) as u32))
    };
    (0..channels).step_by(size).flat_map(group).collect()
}

impl Part {
    pub fn new(value: ValueId, lanes: Lanes) -> Self {
        Self { value, lanes, has_zero_holes: false }
    }

    /// Another tensor with the same map.
    pub fn holding(&self, value: ValueId) -> Self {
        Self::new(value, self.lanes.clone())
    }

    /// The lanes from the first block that holds a channel to the last.
    pub fn live(&self, block: usize) -> Range<usize> {
        let first = self.lanes.iter().position(Option::is_some).unwrap_or(0);
        let last = self.lanes.iter().rposition(Option::is_some).unwrap_or(0);
        first - first % block..(last + 1).next_multiple_of(block)
    }

    pub fn has_holes(&self) -> bool {
        self.lanes.contains(&None)
    }
}

impl Blocked {
    pub fn new(parts: Vec<Part>) -> Self {
        Self { channels: parts.iter().map(|part| part.lanes.iter().flatten().count()).sum(), parts }
    }

    /// The part and lane of each channel.
    pub fn places(&self) -> Vec<(&Part, usize)> {
        let mut places = vec![(&self.parts[0], 0); self.channels];
        for part in &self.parts {
            for (lane, channel) in part.lanes.iter().enumerate() {
                channel.iter().for_each(|&channel| places[channel as usize] = (part, lane));
            }
        }
        places
    }

    pub fn has_map_of(&self, other: &Self) -> bool {
        self.parts.iter().map(|part| &part.lanes).eq(other.parts.iter().map(|part| &part.lanes))
    }

    /// The tensor whose channels are `picks` from `places`. A lane picked twice makes its tensor a part twice.
    pub fn select(places: &[(&Part, usize)], picks: &[usize]) -> Self {
        let mut parts: Vec<(ValueId, Vec<Option<u32>>)> = Vec::new();
        let mut newest_part = FxHashMap::<ValueId, usize>::default();
        let mut last = 0;
        for (channel, &pick) in (0..).zip(picks) {
            let (source, lane) = places[pick];
            if parts.get(last).is_none_or(|part| part.0 != source.value || part.1[lane].is_some()) {
                last = newest_part
                    .get(&source.value)
                    .copied()
                    .filter(|&part| parts[part].1[lane].is_none())
                    .unwrap_or_else(|| {
                        parts.push((source.value, vec![None; source.lanes.len()]));
                        newest_part.insert(source.value, parts.len() - 1);
                        parts.len() - 1
                    });
            }
            parts[last].1[lane] = Some(channel);
        }
        Self {
            parts: parts.into_iter().map(|(value, lanes)| Part::new(value, lanes.into())).collect(),
            channels: picks.len(),
        }
    }
}
