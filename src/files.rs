//! Naming paths, and replacing outputs whole.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};

/// The temporary files and folders that exist now. The lock is held while one is committed.
static STAGING: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn staged_paths() -> MutexGuard<'static, Vec<PathBuf>> {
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

/// A temporary file or folder on the file system of an output. It is removed when dropped, and by
/// [`abandon_and_exit`].
pub struct Staging(PathBuf);

impl Staging {
    pub fn folder_beside(output: &Path) -> io::Result<Self> {
        Ok(Self::beside(output, |path| fs::create_dir(path))?.0)
    }

    /// Creates the output's folder if need be.
    fn beside<T>(output: &Path, create: fn(&Path) -> io::Result<T>) -> io::Result<(Self, T)> {
        if output.is_dir() {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        let home = if is_stream(output) { std::env::temp_dir() } else { folder_of(output).to_owned() };
        // Creating `absent` would make `absent/../model.onnx` lead to a file that nobody has checked.
        if home.ancestors().any(|folder| folder.ends_with("..") && !folder.is_dir()) {
            return Err(io::Error::other("its path leads through a folder that does not exist"));
        }
        fs::create_dir_all(&home)?;
        let mut staged = staged_paths();
        let made = tempfile::Builder::new().prefix(".nchwc-opt-").disable_cleanup(true).make_in(home, create);
        let (created, path) = made.map_err(|error| error.kind())?.into_parts();
        staged.push(path.to_path_buf());
        Ok((Self(path.to_path_buf()), created))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Runs `renames` to the end even if the process is interrupted meanwhile.
    pub fn commit(self, renames: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
        let staged = staged_paths();
        let result = renames(&self.0);
        drop(staged);
        result
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let mut staged = staged_paths();
        _ = remove(&self.0);
        staged.retain(|path| *path != self.0);
    }
}

/// A temporary file, which is quicker to make and to remove than a folder.
pub struct Draft {
    pub staging: Staging,
    pub file: File,
}

impl Draft {
    pub fn beside(output: &Path) -> io::Result<Self> {
        Staging::beside(output, |path| File::create_new(path)).map(|(staging, file)| Self { staging, file })
    }
}

fn remove(path: &Path) -> io::Result<()> {
    if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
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
        let Draft { staging, mut file } = Draft::beside(output)?;
        write(&mut file)?;
        drop(file);
        staging.commit(|staged| replace(staged, output))
    };
    attempt().with_context(|| format!("cannot write {}", shown(output)))
}

/// Removes all unfinished outputs and ends the process. For a signal handler.
pub fn abandon_and_exit(code: i32) -> ! {
    let staged = staged_paths();
    for path in staged.iter() {
        // Another thread may add a file while a folder is being emptied.
        _ = remove(path).or_else(|_| remove(path));
    }
    std::process::exit(code)
}
