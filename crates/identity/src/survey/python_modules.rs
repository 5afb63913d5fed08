//! Which modules Python code imports, and which files those are.

use std::{
    fs,
    path::{Path, PathBuf},
};

use mcp_receipt_core::PartKind;

use super::{Source, Survey, files::Selection};
use crate::{Error, file_name, pattern};

const MODULE_EXTENSIONS: [&str; 4] = ["py", "pyc", "pyd", "so"];

/// The top-level modules that `text` imports.
pub(super) fn python_imports(text: &[u8]) -> impl Iterator<Item = String> + '_ {
    let statement = pattern!(
        r"(?m)(?:^|[;:\xbf])[ \t]*(?:from[ \t]+(\w+)[\w.]*[ \t]+import|import[ \t]+([\w., \t]+))"
    );
    let lists = statement
        .captures_iter(text)
        .filter_map(|found| found.get(1).or(found.get(2)));
    let items = lists.flat_map(|list| list.as_bytes().split(|&byte| byte == b','));
    items.filter_map(|item| {
        Some(String::from_utf8_lossy(pattern!(r"\w+").find(item)?.as_bytes()).into_owned())
    })
}

/// The module that a file or folder of this name would be imported as.
pub(super) fn module_of(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}

fn has_module_extension(path: &Path) -> bool {
    path.extension()
        .is_some_and(|own| MODULE_EXTENSIONS.iter().any(|known| own == *known))
}

impl Survey<'_> {
    /// The files of the module `name` in the first of `folders` that has it.
    pub(super) fn python_module_files(
        &mut self,
        folders: &[&Path],
        name: &str,
    ) -> Result<Option<Vec<PathBuf>>, Error> {
        for folder in folders {
            let mut found = Source::new(PartKind::Checkout, String::new(), folder);
            for path in self.list(folder)?.iter().map(fs::DirEntry::path) {
                if module_of(&file_name(&path)) != name {
                    continue;
                }
                if path.is_dir() && file_name(&path) == name {
                    self.walk(&mut found, &path, Selection::Code)?;
                } else if has_module_extension(&path) {
                    self.add(&mut found, path);
                }
            }
            if !found.files.is_empty() {
                return Ok(Some(found.paths().cloned().collect()));
            }
        }
        Ok(None)
    }
}
