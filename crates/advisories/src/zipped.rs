//! Reads the files of a zip archive from several threads. Nothing is unpacked to the disk.

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use zip::ZipArchive;

use crate::files::{self, MAX_UNPACKED_BYTES, Problem};

/// Clones share the archive's directory, and read by themselves.
#[derive(Clone)]
pub(crate) struct Zipped(ZipArchive<Reopened>);

impl Zipped {
    pub(crate) fn open(path: &Path) -> Result<Self, Problem> {
        let archive = ZipArchive::new(Reopened::at(path))?;
        if archive.has_duplicate_names() {
            return Err(Problem::RepeatedName);
        }
        let mut unpacked: u64 = 0;
        for index in 0..archive.len() {
            unpacked = unpacked.saturating_add(archive.by_index_data(index)?.size());
        }
        if unpacked > MAX_UNPACKED_BYTES {
            return Err(Problem::TooLarge);
        }
        Ok(Self(archive))
    }

    /// In the order of their indices. Folders are left out.
    pub(crate) fn files(&self) -> Vec<(usize, PathBuf)> {
        let names = self.0.file_names_raw().map(String::from_utf8_lossy);
        names
            .enumerate()
            .filter(|(_, name)| !name.ends_with('/'))
            .map(|(index, name)| (index, name.trim_start_matches('/').into()))
            .collect()
    }

    pub(crate) fn read(&mut self, index: usize) -> Result<Vec<u8>, Problem> {
        let file = self.0.by_index(index)?;
        let length = file.size();
        files::read(file, length)
    }
}

/// A file that each clone opens for itself, since handles that are duplicated share a position.
struct Reopened {
    path: PathBuf,
    file: Option<BufReader<File>>,
}

impl Reopened {
    fn at(path: &Path) -> Self {
        Self {
            path: path.to_owned(),
            file: None,
        }
    }

    fn file(&mut self) -> io::Result<&mut BufReader<File>> {
        let file = match self.file.take() {
            Some(file) => file,
            None => BufReader::new(File::open(&self.path)?),
        };
        Ok(self.file.insert(file))
    }
}

impl Clone for Reopened {
    fn clone(&self) -> Self {
        Self::at(&self.path)
    }
}

impl Read for Reopened {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file()?.read(buffer)
    }
}

impl Seek for Reopened {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.file()?.seek(position)
    }

    /// Unlike the default, it keeps the buffer.
    fn stream_position(&mut self) -> io::Result<u64> {
        self.file()?.stream_position()
    }
}
