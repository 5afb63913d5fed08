//! What is installed in a Python environment, by its `.dist-info` folders.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use mcp_receipt_core::PartKind;
use mcp_receipt_platform::RealPath;

use crate::{file_name, pattern};

pub(super) struct Distribution {
    pub(super) name: String,
    pub(super) version: String,
    pub(super) site: PathBuf,
    pub(super) info: PathBuf,
    /// As its `RECORD` lists them, from the site folder, less bytecode.
    pub(super) files: Vec<String>,
}

impl Distribution {
    pub(super) fn read(site: &Path, info: &Path) -> Option<Self> {
        let stem = file_name(info);
        let (name, version) = stem.strip_suffix(".dist-info")?.rsplit_once('-')?;
        let record = fs::read(info.join("RECORD")).unwrap_or_default();
        let rows = csv::ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .from_reader(record.as_slice())
            .into_records();
        let files = rows
            .filter_map(|row| Some(row.ok()?.get(0)?.replace('\\', "/")))
            .filter(|file| !file.contains("__pycache__/"));
        Some(Self {
            name: normalised(name),
            version: version.to_owned(),
            site: site.to_owned(),
            info: info.to_owned(),
            files: files.collect(),
        })
    }

    /// The files and folders that it put right into the site folder.
    pub(super) fn top_level(&self) -> BTreeSet<&str> {
        let tops = self.files.iter().filter_map(|file| file.split('/').next());
        tops.filter(|top| !matches!(*top, "" | "..") && !top.ends_with(".dist-info"))
            .collect()
    }

    pub(super) fn provides(&self, module: &str) -> bool {
        let path = module.replace('.', "/");
        self.files.iter().any(|file| {
            file.strip_prefix(&path)
                .is_some_and(|rest| rest.starts_with(['/', '.']))
        })
    }

    pub(super) fn is_editable(&self) -> bool {
        let origin = fs::read(self.info.join("direct_url.json")).unwrap_or_default();
        serde_json::from_slice::<serde_json::Value>(&origin)
            .is_ok_and(|origin| origin["dir_info"]["editable"] == true)
    }

    pub(super) fn kind(&self) -> PartKind {
        if self.is_editable() {
            PartKind::Checkout
        } else {
            PartKind::Package
        }
    }

    /// What a console script of this name calls, as `module:function`.
    pub(super) fn entry_point(&self, script: &str) -> Option<String> {
        let text = fs::read_to_string(self.info.join("entry_points.txt")).ok()?;
        let (_, target) = text
            .lines()
            .filter_map(|line| line.split_once('='))
            .find(|(name, _)| name.trim() == script.trim_end_matches(".exe"))?;
        Some(target.split('[').next()?.trim().to_owned())
    }

    /// The packages that it may use. Markers are ignored, extras too: what is installed can be imported.
    pub(super) fn requirements(&self) -> Vec<String> {
        let metadata = fs::read(self.info.join("METADATA")).unwrap_or_default();
        let lines = pattern!(r"(?m)^Requires-Dist:\s*([\w.-]+)").captures_iter(&metadata);
        lines
            .map(|line| normalised(&String::from_utf8_lossy(&line[1])))
            .collect()
    }
}

/// As PEP 503 spells a name.
pub(crate) fn normalised(name: &str) -> String {
    name.split(['-', '_', '.'])
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join("-")
        .to_lowercase()
}

/// A `.pth` file or an editable install's finder, parted from the places that it names.
#[derive(Default)]
pub(super) struct PathFile {
    /// Its code, with those places blanked.
    pub(super) code: Vec<u8>,
    pub(super) places: Vec<PathBuf>,
}

impl PathFile {
    pub(super) fn is_one(name: &str) -> bool {
        !name.contains('/')
            && (name.ends_with(".pth")
                || (name.contains("editable") && name.starts_with('_') && name.ends_with(".py")))
    }

    pub(super) fn read(file: &Path) -> Self {
        let mut parted = Self::default();
        let text = fs::read(file).unwrap_or_default();
        let is_pth = file.extension().is_some_and(|extension| extension == "pth");
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
        for line in text.split(|byte| b"\r\n".contains(byte)) {
            // Later versions of Python also end a line at a form feed and the like.
            if is_pth && !pattern!(r"import[ \t]").is_match(line) {
                parted.add_place_line(file, line);
            } else {
                parted.add_code_line(line);
            }
        }
        parted
    }

    fn add_place_line(&mut self, file: &Path, line: &[u8]) {
        let line = String::from_utf8_lossy(line.trim_ascii());
        if !line.is_empty()
            && let Ok(place) = file.with_file_name(&*line).real_path()
        {
            self.places.push(place);
        }
    }

    fn add_code_line(&mut self, line: &[u8]) {
        let quoted_path = pattern!(r#"['"]((?:/|[A-Za-z]:\\)[^'"]+)['"]"#);
        let blanked = quoted_path.replace_all(line, |quoted: &regex::bytes::Captures<'_>| {
            let Some(place) = place_of_code(&quoted[1]) else {
                return quoted[0].to_vec();
            };
            self.places.push(place);
            b"''".to_vec()
        });
        self.code.extend(blanked.iter().chain(b"\n"));
    }
}

/// The folder or file of code that a Python string names, if it is there.
fn place_of_code(literal: &[u8]) -> Option<PathBuf> {
    let named = PathBuf::from(String::from_utf8_lossy(literal).replace(r"\\", r"\"));
    let place = named
        .real_path()
        .or_else(|_| named.with_extension("py").real_path())
        .ok()?;
    (place.is_dir() || super::has_code_extension(&place)).then_some(place)
}

/// A script without its `#!` header, which names this machine's interpreter.
pub(super) fn without_header(script: &[u8]) -> &[u8] {
    let header = pattern!(r#"\A#!(?:/bin/sh\n'''exec' (?:'?[^'\\\n])+'? "\$0" "\$@"\n' '''|.*)\n"#)
        .find(script);
    // A header could also declare an encoding, under which the rest means something else.
    header
        .filter(|header| !pattern!("coding[:=]").is_match(header.as_bytes()))
        .map_or(script, |header| &script[header.end()..])
}

/// Whether a script does nothing but call `entry_point`, in the words of pip or uv.
pub(super) fn only_calls(script: &[u8], entry_point: &str) -> bool {
    const BOILERPLATE: [&str; 12] = [
        "",
        "# -*- coding: utf-8 -*-",
        "import re",
        "import sys",
        "if __name__ == '__main__':",
        r"sys.argv[0] = re.sub(r'(-script\.pyw|\.exe)?$', '', sys.argv[0])",
        "sys.argv[0] = sys.argv[0].removesuffix('.exe')",
        "if sys.argv[0].endswith('-script.pyw'):",
        "sys.argv[0] = sys.argv[0][:-11]",
        "if sys.argv[0].endswith('.exe'):",
        "elif sys.argv[0].endswith('.exe'):",
        "sys.argv[0] = sys.argv[0][:-4]",
    ];
    let (module, function) = entry_point.split_once(':').unwrap_or((entry_point, ""));
    let expected = [
        format!(
            "from {module} import {}",
            function.split('.').next().unwrap_or_default()
        ),
        format!("sys.exit({function}())"),
    ];
    let text = String::from_utf8_lossy(without_header(script)).replace('"', "'");
    text.lines()
        .map(str::trim)
        .filter(|line| !BOILERPLATE.contains(line))
        .eq(expected.iter().map(String::as_str))
}
