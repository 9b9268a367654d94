//! Putting a model, and its data file if it has one, on disk so that a reader never sees half of it.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, ensure};

use super::write::lay_out;
use crate::contents::Contents;
use crate::files::{self, Draft, Staging};
use crate::ir::Model;
use crate::tensor::{Chore, Rope};

/// The largest message that protobuf's parsers accept.
const LARGEST_MODEL: usize = i32::MAX as usize;
const STAGED_MODEL: &str = "model.onnx";

/// Whether weights go in a file of their own, named as the model with `.data` added.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum ExternalData {
    /// If the input had external data, or the output would pass 2 GiB
    #[default]
    Auto,
    /// Whatever the size
    Always,
    /// Fail past 2 GiB
    Never,
}

/// The files that a model will be saved as, laid out but not yet computed.
pub struct Files<'a> {
    model: &'a Model,
    main: Rope,
    /// With its file name.
    data: Option<(String, Rope)>,
}

impl<'a> Files<'a> {
    /// `path` names the data file. Without one, the model must fit in a single file.
    pub fn new(model: &'a Model, path: Option<&Path>, external: ExternalData) -> Result<Self> {
        let path = path.filter(|path| !files::is_stream(path));
        let wanted = external == ExternalData::Always
            || (external == ExternalData::Auto && path.is_some() && !model.data_files.is_empty());
        if !wanted {
            let (main, _) = lay_out(model, None);
            if main.len() <= LARGEST_MODEL {
                return Ok(Self { model, main, data: None });
            }
            ensure!(
                external != ExternalData::Never,
                "the model passes ONNX's limit of 2 GiB, so it needs external data"
            );
        }
        let name = path.and_then(Path::file_name).context("external data needs an output file to stand beside")?;
        let name = format!("{}.data", name.to_str().context("external data needs an output name in UTF-8")?);
        let (main, data) = lay_out(model, Some(&name));
        ensure!(main.len() <= LARGEST_MODEL, "the model passes ONNX's limit of 2 GiB even without its initializers");
        Ok(Self { model, main, data: Some((name, data)).filter(|(_, data)| data.len() > 0) })
    }

    /// Bytes in all files.
    pub fn len(&self) -> u64 {
        self.data.iter().map(|data| &data.1).chain([&self.main]).map(|rope| rope.len() as u64).sum()
    }

    /// Where the data file goes if the model goes to `path`.
    pub fn data_path(&self, path: &Path) -> Option<PathBuf> {
        self.data.as_ref().map(|(name, _)| path.with_file_name(name))
    }

    /// The model's own file.
    pub fn to_vec(&self) -> Vec<u8> {
        self.main.to_vec()
    }

    /// Whether the files at `path` already hold exactly these bytes.
    pub fn are_at(&self, path: &Path) -> bool {
        let holds = |path: &Path, rope: &Rope| {
            let Ok(Contents { bytes: found, .. }) = Contents::open(path) else { return false };
            let compare = |offset: usize, piece: &[u8]| {
                if found[offset..].starts_with(piece) { Ok(()) } else { Err(io::ErrorKind::InvalidData.into()) }
            };
            found.len() == rope.len() && rope.stream(&compare).is_ok()
        };
        holds(path, &self.main) && self.data.iter().all(|(name, data)| holds(&path.with_file_name(name), data))
    }

    /// Writes the files under temporary names, lets `approve` inspect the model there, and moves them to `path`.
    /// The weights go in `draft`, if there is one already. `progress` is told how many bytes are done, and `chore`
    /// fills the waits.
    pub fn save(
        &self,
        path: &Path,
        draft: Option<Draft>,
        progress: &(dyn Fn(u64) + Sync),
        chore: Chore,
        approve: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<()> {
        let done = AtomicUsize::new(0);
        let count = |len: usize| progress((done.fetch_add(len, Ordering::Relaxed) + len) as u64);
        let failed = || format!("cannot write {}", files::shown(path));
        let Draft { staging: weights, file } = draft.map_or_else(|| Draft::beside(path), Ok).with_context(failed)?;
        self.data.as_ref().map_or(&self.main, |data| &data.1).write(&file, &count, chore).with_context(failed)?;
        drop(file);
        let Some((name, _)) = &self.data else {
            approve(weights.path())?;
            return weights.commit(|staged| files::replace(staged, path)).with_context(failed);
        };
        let staging = Staging::folder_beside(path).with_context(failed)?;
        let staged = staging.path().join(STAGED_MODEL);
        write(&self.main, &staged, &count).with_context(failed)?;
        weights.commit(|data| fs::rename(data, staging.path().join(name))).with_context(failed)?;
        approve(&staged)?;
        staging.commit(|folder| self.move_into_place(folder, name, path)).with_context(failed)
    }

    /// Two renames cannot be atomic. So while the data file is replaced, `path` holds a model that reads a second
    /// link to the new data, and at every moment the model there reads data that belongs to it.
    fn move_into_place(&self, folder: &Path, data_name: &str, path: &Path) -> io::Result<()> {
        let (data, target) = (folder.join(data_name), path.with_file_name(data_name));
        if path.exists() && target.is_file() {
            let (spare, interim) = (folder.join("spare"), folder.join("interim"));
            fs::hard_link(&data, &spare).or_else(|_| fs::copy(&data, &spare).map(drop))?;
            let location = format!("{}/spare", folder.file_name().unwrap_or_default().display());
            write(&lay_out(self.model, Some(&location)).0, &interim, &|_| ())?;
            fs::rename(interim, path)?;
        }
        fs::rename(data, target)?;
        fs::rename(folder.join(STAGED_MODEL), path)
    }
}

fn write(rope: &Rope, path: &Path, count: &(impl Fn(usize) + Sync)) -> io::Result<()> {
    rope.write(&File::create_new(path)?, count, &|| None)
}
