//! A file whose layout is known before its tensors are computed.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use bytes::Bytes;
use rayon::prelude::*;

use super::chunks::{CHUNK, Chunks, Sink};
use super::{DType, Tensor};

/// Short spans keep all threads busy to the end, and long ones have fewer partial chunks.
const SPANS_PER_THREAD: usize = 8;
const LONGEST_SPAN: usize = 8 << 20;

static ZEROS: [u8; CHUNK] = [0; CHUNK];

/// Takes a short step of some other work, unless none is left.
pub type Chore<'a> = &'a (dyn Fn() -> Option<()> + Sync);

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
        if tensor.byte_len() < SMALLEST_PAYLOAD {
            self.push(&tensor.bytes());
        } else {
            self.payloads.push((self.framing.len(), tensor.clone()));
            self.payload_len += tensor.byte_len();
        }
    }

    /// Adds zeros up to a multiple of `alignment`, which is at most a chunk.
    pub fn align(&mut self, alignment: usize) {
        let zeros = &ZEROS[..self.len().next_multiple_of(alignment) - self.len()];
        self.push_tensor(&Tensor::from_bytes(DType::U8, vec![zeros.len()], Bytes::from_static(zeros)));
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

    /// Steps that write up to `len` zeros to `file`. Most of a first write goes into setting up the page cache, so a
    /// rope is written over them in under half the time.
    pub fn prime(file: &File, len: usize) -> impl Iterator<Item = ()> + Send {
        (0..len).step_by(CHUNK).map_while(move |offset| {
            (offset > 0 || reserve(file, len)).then_some(())?;
            write_at(file, &ZEROS[..CHUNK.min(len - offset)], offset as u64).ok()
        })
    }

    /// Makes `file` hold just this rope, and tells `progress` the length of each piece written. A thread that would
    /// wait for another's write does `chore` meanwhile.
    pub fn write(&self, file: &File, progress: &(impl Fn(usize) + Sync), chore: Chore) -> io::Result<()> {
        let writers = AtomicUsize::new(0);
        let write = |offset: usize, piece: &[u8]| {
            // File systems serialize writes to one file.
            while writers.load(Relaxed) > 0 {
                let Some(()) = chore() else { break };
            }
            writers.fetch_add(1, Relaxed);
            let written = write_at(file, piece, offset as u64);
            writers.fetch_sub(1, Relaxed);
            written.map(|()| progress(piece.len()))
        };
        // Another thread takes as long to wake up as this one does to size the file.
        let (sized, written) =
            rayon::join(|| file.set_len(self.len() as u64).map(|()| reserve(file, self.len())), || self.stream(&write));
        sized.and(written)
    }

    /// Hands `sink` every piece of the file with its offset, in any order and from several threads.
    pub fn stream(&self, sink: &impl Sink) -> io::Result<()> {
        let tail = &self.framing[self.payloads.last().map_or(0, |last| last.0)..];
        sink(self.len() - tail.len(), tail)?;
        let spans = self.spans();
        spans.par_iter().with_max_len(1).try_for_each(|span| span.stream(sink))
    }

    /// Everything up to the end of the last tensor.
    fn spans(&self) -> Vec<Span<'_>> {
        let long_enough = (self.len() / rayon::current_num_threads() / SPANS_PER_THREAD).clamp(CHUNK, LONGEST_SPAN);
        let (mut spans, mut span) = (Vec::new(), Span::default());
        let (mut framed, mut last_base) = (0, None);
        for (at, tensor) in &self.payloads {
            let base = tensor.base().map(Tensor::identity);
            for range in tensor.pieces() {
                // Each span evaluates the bases that it needs, so tensors that share one stay together.
                let shares_base = last_base.is_some() && (base == last_base || tensor.byte_len() < CHUNK);
                if span.range.len() >= long_enough && !shares_base {
                    let next = Span { range: span.range.end..span.range.end, pieces: Vec::new() };
                    spans.push(std::mem::replace(&mut span, next));
                }
                span.range.end += at - framed + range.len();
                span.pieces.push(Piece { framing: &self.framing[framed..*at], tensor, range });
                (framed, last_base) = (*at, base.or(last_base.filter(|_| shares_base)));
            }
        }
        spans.push(span);
        spans
    }
}

/// Only a hint, which may be refused: it saves the file system its bookkeeping for each page.
fn reserve(_file: &File, _len: usize) -> bool {
    cfg_select! {
        target_os = "linux" => rustix::fs::fallocate(_file, rustix::fs::FallocateFlags::empty(), 0, _len as u64).is_ok(),
        _ => false,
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
    io::Write::write_all(&mut file, bytes)
}

/// Part of a tensor, and the framing before it.
struct Piece<'a> {
    framing: &'a [u8],
    tensor: &'a Tensor,
    range: Range<usize>,
}

/// Neighbouring pieces, which one thread computes in turn.
#[derive(Default)]
struct Span<'a> {
    range: Range<usize>,
    pieces: Vec<Piece<'a>>,
}

impl Span<'_> {
    fn stream(&self, sink: &impl Sink) -> io::Result<()> {
        let computed = self.pieces.iter().filter(|piece| piece.tensor.recipe().is_some());
        let longest = computed.map(|piece| piece.range.len()).max().unwrap_or(0);
        Chunks::gather(self.range.start, longest, sink, |chunks| {
            let (mut base, mut base_bytes) = (None, Bytes::new());
            for Piece { framing, tensor, range } in &self.pieces {
                if let Some(new) = tensor.base().filter(|new| base != Some(new.identity())) {
                    (base, base_bytes) = (Some(new.identity()), new.bytes());
                }
                chunks.copy(framing)?;
                let start = range.start / tensor.item_size();
                // A small tensor is quicker to copy than what comes before it is to move.
                match tensor.recipe().filter(|_| tensor.byte_len() >= chunks.held()) {
                    Some(recipe) => chunks.compute(range.len(), |out| recipe.fill(&base_bytes, start, out))?,
                    None => tensor.with_piece(&base_bytes, range.clone(), |piece| chunks.copy(piece))?,
                }
            }
            Ok(())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_is_handed_over_once_and_no_chunk_crosses_a_boundary() {
        let (mut rope, mut expected) = (Rope::default(), Vec::new());
        for (index, len) in [3, 300, 70_000, 65_536, 1_000_003, 256, 400_000, 9, 5000].into_iter().enumerate() {
            let stored = Tensor::from_f32(vec![len, 1], &(0..len).map(|at| (at + index) as f32).collect::<Vec<_>>());
            let tensor = if index % 2 == 0 { stored.scaled([1, 1], &[2.0]) } else { stored };
            let framing = vec![index as u8; 7 * index];
            expected.extend([&tensor.bytes()[..], &framing].concat());
            rope.push_tensor(&tensor);
            rope.push(&framing);
        }
        let chunks = Mutex::new(Vec::new());
        let keep = |offset: usize, chunk: &[u8]| {
            chunks.lock().unwrap().push((offset, chunk.to_vec()));
            Ok(())
        };
        rope.stream(&keep).unwrap();
        let mut chunks = chunks.into_inner().unwrap();
        chunks.sort();
        let mut joined = Vec::new();
        for (offset, chunk) in chunks {
            assert_eq!((offset, offset / CHUNK), (joined.len(), (offset + chunk.len() - 1) / CHUNK));
            joined.extend(chunk);
        }
        assert!(joined == expected);
    }

    #[test]
    fn nothing_is_left_of_priming() {
        let mut rope = Rope::from(vec![7; 100]);
        rope.push_tensor(&Tensor::from_f32(vec![CHUNK / 2], &vec![1.5; CHUNK / 2]));
        for (expected, steps) in [(0, 9), (CHUNK, 9), (5 * CHUNK + 1, 1), (5 * CHUNK + 1, 9)] {
            let file = tempfile::NamedTempFile::new().unwrap();
            Rope::prime(file.as_file(), expected).take(steps).for_each(drop);
            rope.write(file.as_file(), &|_| (), &|| None).unwrap();
            assert!(std::fs::read(file.path()).unwrap() == rope.to_vec(), "{steps} steps of {expected} bytes");
        }
    }
}
