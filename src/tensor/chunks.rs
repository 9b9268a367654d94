//! Gathering a stretch of a file into the writes that the page cache takes fastest.

use std::io::{self, Read};
use std::ops::Range;

use super::scratch::{self, LINE};

/// A write should be this long, and start at a multiple of that.
pub const CHUNK: usize = 1 << 18;

/// Takes bytes, and their offset in the file.
pub trait Sink: Fn(usize, &[u8]) -> io::Result<()> + Sync {}

impl<S: Fn(usize, &[u8]) -> io::Result<()> + Sync> Sink for S {}

pub struct Chunks<'a, S> {
    buffer: &'a mut [u8],
    /// What the sink has yet to get: less than a chunk, which starts in the buffer's first line.
    held: Range<usize>,
    /// Of `held`, in the file.
    offset: usize,
    sink: &'a S,
}

impl<S: Sink> Chunks<'_, S> {
    /// Hands `sink` what `work` adds from `offset` on. It may compute up to `longest` bytes at a time.
    pub fn gather(
        offset: usize,
        longest: usize,
        sink: &S,
        work: impl FnOnce(&mut Chunks<S>) -> io::Result<()>,
    ) -> io::Result<()> {
        scratch::with(LINE + CHUNK + longest.max(scratch::MOST_PIECES), |buffer| {
            let mut chunks = Chunks { buffer, held: 0..0, offset, sink };
            work(&mut chunks)?;
            if chunks.held.is_empty() { Ok(()) } else { sink(chunks.offset, &chunks.buffer[chunks.held]) }
        })
    }

    /// The most bytes that [`compute`](Self::compute) moves to align its own.
    pub fn held(&self) -> usize {
        self.held.len()
    }

    pub fn copy(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let end = self.held.start + self.chunk_len();
            self.held.end += bytes.read(&mut self.buffer[self.held.end..end])?;
            self.flush()?;
        }
        Ok(())
    }

    /// Adds `len` bytes, which `fill` writes in place. They are aligned to a cache line.
    pub fn compute(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) -> io::Result<()> {
        self.align();
        fill(&mut self.buffer[self.held.end..][..len]);
        self.held.end += len;
        self.flush()
    }

    fn chunk_len(&self) -> usize {
        CHUNK - self.offset % CHUNK
    }

    /// Moves what is held to the front, so that it ends with a line.
    fn align(&mut self) {
        let end = self.held().next_multiple_of(LINE);
        if end != self.held.end {
            self.buffer.copy_within(self.held.clone(), end - self.held.len());
            self.held = end - self.held()..end;
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        while let len = self.chunk_len()
            && len <= self.held()
        {
            (self.sink)(self.offset, &self.buffer[self.held.start..][..len])?;
            (self.offset, self.held.start) = (self.offset + len, self.held.start + len);
        }
        if self.held.start >= LINE {
            self.align();
        }
        Ok(())
    }
}
