//! A file that is a header and then tensors, as `.npy` and safetensors files both are.

use std::io::{Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use rayon::prelude::*;

use crate::files;
use crate::tensor::Tensor;

#[derive(Clone, Debug)]
pub struct Contents {
    pub header: Vec<u8>,
    pub tensors: Vec<Tensor>,
}

impl Contents {
    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = self.header.clone();
        self.tensors.iter().for_each(|tensor| bytes.extend_from_slice(&tensor.bytes()));
        bytes
    }

    /// Computes the tensors in parallel, and writes each piece while it is still in the cache.
    pub fn save(&self, path: &Path) -> Result<()> {
        let mut end = self.header.len();
        let mut place = |len: usize| {
            end += len;
            end - len
        };
        let starts: Vec<usize> = self.tensors.iter().map(|tensor| place(tensor.byte_len())).collect();
        files::write_whole(path, |file| {
            file.write_all(&self.header)?;
            let file = Mutex::new(file);
            self.tensors.par_iter().zip(starts).try_for_each(|(tensor, start)| {
                tensor.stream(&[], |offset, piece| {
                    let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
                    file.seek(SeekFrom::Start((start + offset) as u64)).and_then(|_| file.write_all(piece))
                })
            })
        })
    }
}
