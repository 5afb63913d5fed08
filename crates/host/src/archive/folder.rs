//! A folder as a bucket.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom, Write},
    ops::Range,
    path::PathBuf,
};

use walkdir::WalkDir;

use super::Bucket;

pub(super) struct Folder(pub(super) PathBuf);

impl Bucket for Folder {
    fn list(&self, folder: &str) -> io::Result<Vec<(String, u64)>> {
        let (start, mut files) = (self.0.join(folder), Vec::new());
        for entry in WalkDir::new(&start).follow_links(true).into_iter().filter(|_| start.exists())
        {
            let entry = entry?;
            let key =
                entry.path().strip_prefix(&self.0).ok().filter(|_| entry.file_type().is_file());
            let key = key.map(|key| key.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/"));
            // Another's staged file may be gone by now.
            files.extend(key.zip(entry.metadata().ok().map(|file| file.len())));
        }
        Ok(files)
    }

    fn read(&self, key: &str, range: Range<u64>) -> io::Result<Vec<u8>> {
        let (mut file, mut bytes) = (File::open(self.0.join(key))?, Vec::new());
        file.seek(SeekFrom::Start(range.start))?;
        file.take(range.end - range.start).read_to_end(&mut bytes).map(|_| bytes)
    }

    fn create(&self, key: &str, bytes: &[u8]) -> io::Result<bool> {
        let path = self.0.join(key);
        let folder = path.parent().unwrap_or(&self.0);
        fs::create_dir_all(folder)?;
        let mut staged = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
        staged.write_all(bytes).and_then(|()| staged.as_file().sync_all())?;
        match staged.persist_noclobber(&path) {
            Err(failed) if failed.error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            Err(failed) => Err(failed.error),
            // Windows can't sync a folder.
            Ok(_) if cfg!(windows) => Ok(true),
            Ok(_) => File::open(folder)?.sync_all().map(|()| true),
        }
    }
}
