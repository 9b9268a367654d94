//! Mapping inputs, and replacing outputs whole.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use tempfile::TempDir;

/// The staging folders that exist now. The lock is held while one is committed.
static STAGING: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn staging_folders() -> MutexGuard<'static, Vec<PathBuf>> {
    STAGING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `text` with control characters escaped, so that it cannot steer a terminal.
pub fn printable(text: &str) -> String {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// A path for a message.
pub fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy())
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Whether two paths lead to one regular file. Anything else is not opened, since that would wait on a pipe.
#[cfg(feature = "cli")]
pub fn is_same(a: &Path, b: &Path) -> bool {
    a.is_file() && b.is_file() && same_file::is_same_file(a, b).unwrap_or(false)
}

/// The contents of a file, mapped if it is a regular one.
pub fn map(path: &Path) -> Result<Bytes> {
    let mut file = File::open(path)?;
    let metadata = file.metadata()?;
    if metadata.is_dir() {
        bail!("it is a folder");
    }
    if !metadata.is_file() {
        return read_stream(&mut file);
    }
    // SAFETY: nothing here writes to a mapped file, as outputs are replaced by renaming. Another process must not
    // change an input during the run, as the docs say.
    Ok(Bytes::from_owner(unsafe { memmap2::Mmap::map(&file)? }))
}

/// Everything from a pipe or device, up to the size of the largest ONNX file.
pub fn read_stream(stream: &mut impl Read) -> Result<Bytes> {
    const LONGEST: u64 = 1 << 31;
    let mut bytes = Vec::new();
    if stream.take(LONGEST).read_to_end(&mut bytes)? as u64 == LONGEST {
        bail!("it is longer than 2 GiB");
    }
    Ok(bytes.into())
}

/// A temporary folder on the file system of an output. It is removed when dropped, and by [`abandon_and_exit`].
pub struct Staging(TempDir);

impl Staging {
    /// Creates the output's folder if need be.
    pub fn beside(output: &Path) -> io::Result<Self> {
        if output.is_dir() {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        let home = if is_stream(output) { std::env::temp_dir() } else { folder_of(output).to_owned() };
        // Creating `absent` would make `absent/../model.onnx` lead to a file that nobody has checked.
        if home.ancestors().any(|folder| folder.ends_with("..") && !folder.is_dir()) {
            return Err(io::Error::other("its path leads through a folder that does not exist"));
        }
        fs::create_dir_all(&home)?;
        let mut folders = staging_folders();
        let folder = tempfile::Builder::new().prefix(".nchwc-opt-").tempdir_in(home).map_err(|error| error.kind())?;
        folders.push(folder.path().to_owned());
        Ok(Self(folder))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn folder_name(&self) -> String {
        self.0.path().file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Runs `renames` to the end even if the process is interrupted meanwhile.
    pub fn commit(self, renames: impl FnOnce(&Self) -> io::Result<()>) -> io::Result<()> {
        let folders = staging_folders();
        let result = renames(&self);
        drop(folders);
        result
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let mut folders = staging_folders();
        _ = fs::remove_dir_all(self.0.path());
        folders.retain(|folder| folder != self.0.path());
    }
}

/// Whether `path` is a device or pipe, such as `/dev/null`, which must be written to and not replaced.
pub fn is_stream(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
}

/// Puts the file `staged` in the place of `output`.
pub fn replace(staged: &Path, output: &Path) -> io::Result<()> {
    if is_stream(output) {
        return io::copy(&mut File::open(staged)?, &mut File::options().write(true).open(output)?).map(drop);
    }
    fs::rename(staged, output)
}

/// Makes `output` what `write` puts in the file it is given, or else leaves it as it was.
pub fn write_whole(output: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
    let attempt = || {
        let staging = Staging::beside(output)?;
        let staged = staging.path("output");
        write(&mut File::create_new(&staged)?)?;
        staging.commit(|_| replace(&staged, output))
    };
    attempt().with_context(|| format!("cannot write {}", shown(output)))
}

/// Removes all unfinished outputs and ends the process. For a signal handler.
pub fn abandon_and_exit(code: i32) -> ! {
    let folders = staging_folders();
    for folder in folders.iter() {
        // Another thread may add a file while the folder is being emptied.
        _ = fs::remove_dir_all(folder).or_else(|_| fs::remove_dir_all(folder));
    }
    std::process::exit(code)
}
