//! A file whose layout is known before its tensors are computed.

use std::fs::File;
use std::io::{self, Write};
use std::sync::{Mutex, PoisonError};

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::{Tensor, scratch};

/// File systems take writes of this size much faster than small ones.
const BATCH: usize = 1 << 20;

/// Bytes, with gaps that tensors will fill.
#[derive(Clone, Debug, Default)]
pub struct Rope {
    framing: Vec<u8>,
    /// Each tensor, and how much framing comes before it.
    payloads: Vec<(usize, Tensor)>,
    payload_len: usize,
}

impl From<Vec<u8>> for Rope {
    fn from(framing: Vec<u8>) -> Self {
        Self { framing, ..Self::default() }
    }
}

impl Rope {
    pub fn len(&self) -> usize {
        self.framing.len() + self.payload_len
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.framing.extend_from_slice(bytes);
    }

    pub fn push_tensor(&mut self, tensor: &Tensor) {
        const SMALLEST_PAYLOAD: usize = 1024;
        if tensor.byte_len() < SMALLEST_PAYLOAD && tensor.recipe().is_none() {
            self.push(&tensor.bytes());
        } else {
            self.payloads.push((self.framing.len(), tensor.clone()));
            self.payload_len += tensor.byte_len();
        }
    }

    pub fn append(&mut self, other: Self) {
        let before = self.framing.len();
        self.payloads.extend(other.payloads.into_iter().map(|(at, tensor)| (before + at, tensor)));
        self.payload_len += other.payload_len;
        self.push(&other.framing);
    }

    pub fn to_vec(&self) -> Vec<u8> {
        if self.payloads.is_empty() {
            return self.framing.clone();
        }
        let bytes = Mutex::new(vec![0; self.len()]);
        let copy = |offset: usize, piece: &[u8]| {
            bytes.lock().unwrap_or_else(PoisonError::into_inner)[offset..][..piece.len()].copy_from_slice(piece);
            Ok(())
        };
        self.stream(&copy).expect("copying does not fail");
        bytes.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    /// Fills a new `file`, and tells `progress` the length of each piece written.
    pub fn write(&self, file: &File, progress: &(impl Fn(usize) + Sync)) -> io::Result<()> {
        // Only a hint: it saves the file system its bookkeeping for each page.
        #[cfg(target_os = "linux")]
        let _ = rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, self.len() as u64);
        // File systems serialize writes to one file. Other threads compute meanwhile.
        self.stream(&|offset, piece| write_at(file, piece, offset as u64).map(|()| progress(piece.len())))
    }

    /// Hands `sink` every piece of the file with its offset, in any order and from several threads.
    pub fn stream(&self, sink: &(impl Fn(usize, &[u8]) -> io::Result<()> + Sync)) -> io::Result<()> {
        // Tensors with the same base are kept together, so that it is evaluated once and then dropped.
        let mut groups: Vec<Vec<Batch>> = Vec::new();
        let mut by_base = FxHashMap::default();
        let (mut framed, mut offset) = (0, 0);
        for (at, tensor) in &self.payloads {
            let index = *by_base.entry(tensor.base().map(Tensor::identity)).or_insert(groups.len());
            groups.resize_with(groups.len().max(index + 1), Vec::new);
            let (item, len) = ((&self.framing[framed..*at], tensor), at - framed + tensor.byte_len());
            match groups[index].last_mut() {
                Some(batch) if batch.offset + batch.len == offset && batch.len + len <= BATCH => {
                    batch.items.push(item);
                    batch.len += len;
                }
                _ => groups[index].push(Batch { offset, len, items: vec![item] }),
            }
            (framed, offset) = (*at, offset + len);
        }
        sink(offset, &self.framing[framed..])?;
        groups.par_iter().with_max_len(1).try_for_each(|batches| {
            let base = batches[0].items[0].1.base().map(Tensor::bytes).unwrap_or_default();
            batches.par_iter().with_max_len(1).try_for_each(|batch| batch.stream(&base, sink))
        })
    }
}

#[cfg(unix)]
fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::write_all_at(file, bytes, offset)
}

/// Elsewhere a write moves the position that all threads share.
#[cfg(not(unix))]
fn write_at(mut file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    static POSITION: Mutex<()> = Mutex::new(());
    let _held = POSITION.lock().unwrap_or_else(PoisonError::into_inner);
    io::Seek::seek(&mut file, io::SeekFrom::Start(offset))?;
    file.write_all(bytes)
}

/// Neighbouring tensors, each with the framing before it.
struct Batch<'a> {
    offset: usize,
    len: usize,
    items: Vec<(&'a [u8], &'a Tensor)>,
}

impl Batch<'_> {
    fn stream(&self, base: &[u8], sink: &(impl Fn(usize, &[u8]) -> io::Result<()> + Sync)) -> io::Result<()> {
        if let [(framing, tensor)] = self.items[..] {
            sink(self.offset, framing)?;
            return tensor.stream(base, |at, piece| sink(self.offset + framing.len() + at, piece));
        }
        scratch::with(self.len, |buffer| {
            let mut rest = &mut *buffer;
            for (framing, tensor) in &self.items {
                rest.write_all(framing)?;
                tensor.with_piece(base, 0..tensor.byte_len(), |bytes| rest.write_all(bytes))?;
            }
            sink(self.offset, buffer)
        })
    }
}
