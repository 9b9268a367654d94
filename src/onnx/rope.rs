//! A file whose layout is known before its large tensors are computed.

use std::io;

use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::tensor::Tensor;

/// Bytes, with gaps that tensors will fill.
#[derive(Default)]
pub struct Rope {
    framing: Vec<u8>,
    /// Each tensor, and how much framing comes before it.
    payloads: Vec<(usize, Tensor)>,
    payload_len: usize,
}

impl Rope {
    pub fn of(message: &impl Message, extra: &[u8]) -> Self {
        let mut rope = Self { framing: message.encode_to_vec(), ..Self::default() };
        rope.push(extra);
        rope
    }

    pub fn len(&self) -> usize {
        self.framing.len() + self.payload_len
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.framing.extend_from_slice(bytes);
    }

    pub fn push_tensor(&mut self, tensor: &Tensor) {
        // Below this, a write of its own costs more than a copy.
        const SMALLEST_PAYLOAD: usize = 8192;
        if tensor.byte_len() < SMALLEST_PAYLOAD && tensor.base().is_none() {
            self.push(&tensor.bytes());
        } else {
            self.payloads.push((self.framing.len(), tensor.clone()));
            self.payload_len += tensor.byte_len();
        }
    }

    /// Starts a length-delimited field.
    pub fn open(&mut self, field: u32, len: usize) {
        encode_key(field, WireType::LengthDelimited, &mut self.framing);
        encode_varint(len as u64, &mut self.framing);
    }

    /// Appends `message` as a field.
    pub fn nest(&mut self, field: u32, message: Self) {
        self.open(field, message.len());
        let before = self.framing.len();
        self.payloads.extend(message.payloads.into_iter().map(|(at, tensor)| (before + at, tensor)));
        self.payload_len += message.payload_len;
        self.push(&message.framing);
    }

    /// The bytes of a rope that holds no large tensor.
    pub fn into_bytes(self) -> bytes::Bytes {
        debug_assert!(self.payloads.is_empty());
        self.framing.into()
    }

    /// Hands `sink` every piece of the file with its offset, in any order and from several threads.
    pub fn stream(&self, sink: &(impl Fn(usize, &[u8]) -> io::Result<()> + Sync)) -> io::Result<()> {
        // Tensors with the same base are kept together, so that it is evaluated once and then dropped.
        let mut groups: Vec<Vec<Job>> = Vec::new();
        let mut by_base = FxHashMap::default();
        let (mut framed, mut offset) = (0, 0);
        for (at, tensor) in &self.payloads {
            let group = tensor.base().map_or(groups.len(), |base| *by_base.entry(base.identity()).or_insert(groups.len()));
            groups.resize_with(groups.len().max(group + 1), Vec::new);
            groups[group].push(Job { offset, framing: &self.framing[framed..*at], tensor });
            offset += at - framed + tensor.byte_len();
            framed = *at;
        }
        sink(offset, &self.framing[framed..])?;
        groups.par_iter().with_max_len(1).try_for_each(|jobs| {
            let base = jobs[0].tensor.base().map(Tensor::bytes).unwrap_or_default();
            jobs.par_iter().try_for_each(|job| {
                sink(job.offset, job.framing)?;
                job.tensor.stream(&base, |at, piece| sink(job.offset + job.framing.len() + at, piece))
            })
        })
    }
}

/// A tensor and the framing just before it.
struct Job<'a> {
    offset: usize,
    framing: &'a [u8],
    tensor: &'a Tensor,
}
