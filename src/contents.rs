//! The bytes of an input file.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use bytes::Bytes;
use memmap2::Mmap;

use crate::idle;

/// Linux maps this much around a page that is touched.
const FAULT: usize = 64 << 10;

/// A file's bytes, mapped if it is a regular one. Setting up and taking down the pages of a mapping costs about as
/// much as reading them, so other cores help with both.
#[derive(Clone)]
pub struct Contents {
    pub bytes: Bytes,
    mapping: Option<Mapping>,
}

#[derive(Clone)]
struct Mapping(Arc<Mmap>);

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl From<Bytes> for Contents {
    fn from(bytes: Bytes) -> Self {
        Self { bytes, mapping: None }
    }
}

impl Contents {
    pub fn open(path: &Path) -> Result<Self> {
        let mut file = File::open(path)?;
        let metadata = file.metadata()?;
        if metadata.is_dir() {
            bail!("it is a folder");
        }
        if !metadata.is_file() {
            return Self::read(&mut file);
        }
        // SAFETY: nothing here writes to a mapped file, as outputs are replaced by renaming. Another process must not
        // change an input during the run, as the docs say.
        let mapping = Mapping(Arc::new(unsafe { Mmap::map(&file)? }));
        // What is not in the page cache yet is then read into huge pages, which map thirty times as fast, now and later.
        #[cfg(target_os = "linux")]
        let _ = mapping.0.advise(memmap2::Advice::HugePage);
        Ok(Self { bytes: Bytes::from_owner(mapping.clone()), mapping: Some(mapping) })
    }

    /// Everything from a pipe or device, up to the size of the largest ONNX file.
    pub fn read(stream: &mut impl Read) -> Result<Self> {
        const LONGEST: u64 = 1 << 31;
        let mut bytes = Vec::new();
        if stream.take(LONGEST).read_to_end(&mut bytes)? as u64 == LONGEST {
            bail!("it is longer than 2 GiB");
        }
        Ok(Bytes::from(bytes).into())
    }

    /// Has an idle core touch the pages for as long as `work` takes.
    pub fn read_ahead_during<T>(&self, work: impl FnOnce() -> T) -> T {
        let Some(Mapping(mapping)) = &self.mapping else { return work() };
        idle::during(mapping.iter().step_by(FAULT).map(|&byte| _ = std::hint::black_box(byte)), work)
    }

    /// Takes down the pages on all cores, where the end of the process would do so on one. The bytes stay readable.
    #[cfg(feature = "cli")]
    pub fn release(&self) {
        #[cfg(unix)]
        if let Some(Mapping(mapping)) = &self.mapping {
            use rayon::prelude::*;

            const PIECE: usize = 4 << 20;
            if mapping.len() <= PIECE {
                return;
            }
            (0..mapping.len()).into_par_iter().step_by(PIECE).for_each(|start| {
                let len = PIECE.min(mapping.len() - start);
                // SAFETY: the mapping is of a file and read-only, so a page that is read again is the same.
                _ = unsafe { mapping.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, start, len) };
            });
        }
    }
}
