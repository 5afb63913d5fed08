//! What is done one way on Unix and another on Windows: private files, replacing a file, and the shell.
//!
//! This crate is internal.

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use tempfile::TempPath;
#[cfg(unix)]
pub use unix::*;
#[cfg(windows)]
pub use windows::*;

/// Stands in for `canonicalize`, whose `\\?\C:\` neither Node nor `cmd` can use.
pub trait RealPath {
    /// The absolute path, with links resolved, as other programs would spell it.
    fn real_path(&self) -> io::Result<PathBuf>;
}

impl<P: AsRef<Path> + ?Sized> RealPath for P {
    fn real_path(&self) -> io::Result<PathBuf> {
        dunce::canonicalize(self)
    }
}

/// Gives a temporary file the name `path`, as [`rename_over`] does. If that fails, it is removed.
pub fn put_in_place(staged: TempPath, path: &Path) -> io::Result<()> {
    let staged = staged.keep().map_err(|failed| failed.error)?;
    rename_over(&staged, path).inspect_err(|_| {
        // The first error is the one to report.
        let _ = fs::remove_file(&staged);
    })
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;

    #[test]
    fn a_file_that_is_open_is_replaced_and_its_reader_keeps_the_old_one() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        fs::write(&path, "old").unwrap();
        let mut reader = fs::File::open(&path).unwrap();

        let mut staged = private_temporary(folder.path()).unwrap();
        staged.write_all(b"new").unwrap();
        put_in_place(staged.into_temp_path(), &path).unwrap();

        let mut seen = String::new();
        reader.read_to_string(&mut seen).unwrap();
        drop(reader);
        assert_eq!(seen, "old");
        assert_eq!(fs::read_to_string(&path).unwrap(), "new");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_folder_is_not_replaced_and_nothing_is_left_behind() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("taken");
        fs::create_dir_all(path.join("inner")).unwrap();
        let staged = private_temporary(folder.path()).unwrap();
        assert!(put_in_place(staged.into_temp_path(), &path).is_err());
        assert!(path.join("inner").is_dir());
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_line_reaches_the_shell_with_its_quotes() {
        let output = shell(r#"echo "a & b"&& echo c"#).output().unwrap();
        let printed = String::from_utf8(output.stdout).unwrap().replace('"', "");
        assert_eq!(Vec::from_iter(printed.lines()), ["a & b", "c"]);
    }
}
