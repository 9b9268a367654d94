//! Finding tensor data in side files, without leaving the model's folder.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;

use super::proto::StringStringEntryProto;
use crate::contents::Contents;
use crate::files;

#[derive(Clone, Default)]
pub struct SideFiles {
    /// The folder of the path as given, then that of the real file. A model from memory has neither.
    folders: Vec<PathBuf>,
    opened: BTreeMap<String, (PathBuf, Contents)>,
}

impl SideFiles {
    pub fn beside(model: &Path) -> Self {
        let real = model.canonicalize().ok().map(|real| files::folder_of(&real).to_owned());
        Self { folders: [files::folder_of(model).to_owned()].into_iter().chain(real).collect(), ..Self::default() }
    }

    pub fn contents(&self) -> impl Iterator<Item = &Contents> {
        self.opened.values().map(|(_, contents)| contents)
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        self.opened.values().map(|(path, _)| path.clone()).collect()
    }

    /// The data that `entries` describe. `expected` is its length where the tensor's type tells.
    pub fn read(&mut self, entries: &[StringStringEntryProto], expected: Option<usize>) -> Result<Bytes> {
        let entry = |key: &str| entries.iter().rfind(|entry| entry.key() == key).map(StringStringEntryProto::value);
        let number = |key: &str| {
            let parse = |text: &str| text.parse::<usize>().with_context(|| format!("its external {key} is {text:?}"));
            entry(key).map(parse).transpose()
        };
        let location = entry("location").context("its external data has no location")?;
        if !self.opened.contains_key(location) {
            let opened = self.open(location).with_context(|| format!("external data {location:?}"))?;
            self.opened.insert(location.to_owned(), opened);
        }
        let file = &self.opened[location].1.bytes;
        let offset = number("offset")?.unwrap_or(0);
        let length = number("length")?.or(expected).unwrap_or(file.len().saturating_sub(offset));
        let end = offset.saturating_add(length);
        ensure!(end <= file.len(), "external data {location:?} is too short: it has {} bytes of {end}", file.len());
        Ok(file.slice(offset..end))
    }

    fn open(&self, location: &str) -> Result<(PathBuf, Contents)> {
        ensure!(!self.folders.is_empty(), "it cannot be found without the model's path");
        let is_inner =
            Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        ensure!(is_inner, "it lies outside the model's folder");
        let Some(path) = self.folders.iter().map(|folder| folder.join(location)).find(|path| path.exists()) else {
            bail!("it is missing; keep it beside the model");
        };
        let real = path.canonicalize()?;
        let is_inside = |folder: &PathBuf| folder.canonicalize().is_ok_and(|folder| real.starts_with(folder));
        ensure!(self.folders.iter().any(is_inside), "it is a link that leads outside the model's folder");
        ensure!(real.is_file(), "it is not a regular file");
        Ok((path, Contents::open(&real)?))
    }
}
