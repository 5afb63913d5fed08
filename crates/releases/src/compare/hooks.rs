//! What a package runs without being imported: when it is installed, or whenever Python starts.

use serde::Serialize;

use super::contents::{Contents, Form};
use crate::{error::Error, files, npm, pattern};

/// One such thing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Hook {
    /// Such as `postinstall`, or the name of a `.pth` file.
    pub name: String,
    /// What it runs.
    pub text: String,
    /// Whether the package lacked it before, or had it with another text.
    pub is_new: bool,
}

pub(super) fn of(old: Option<&Contents>, new: &Contents) -> Result<Vec<Hook>, Error> {
    let before = old.map(found_in).transpose()?.unwrap_or_default();
    let hook = |found: (String, String)| Hook {
        is_new: !before.contains(&found),
        name: found.0,
        text: found.1,
    };
    Ok(found_in(new)?.into_iter().map(hook).collect())
}

fn found_in(package: &Contents) -> Result<Vec<(String, String)>, Error> {
    match package.form {
        Form::Npm => Ok(scripts(package)),
        Form::Wheel => at_start(package),
        Form::Source => {
            let build = (
                "build".to_owned(),
                "it has no wheel, so its build code runs".to_owned(),
            );
            Ok([vec![build], at_start(package)?].concat())
        }
        Form::Image => Ok(Vec::new()),
    }
}

fn scripts(package: &Contents) -> Vec<(String, String)> {
    let folder = package
        .files
        .get("package.json")
        .and_then(|file| file.parent());
    let scripts = folder
        .map(npm::install_scripts)
        .unwrap_or_default()
        .into_iter();
    scripts
        .map(|(event, script)| (event.to_owned(), script))
        .collect()
}

fn at_start(package: &Contents) -> Result<Vec<(String, String)>, Error> {
    let runs_at_start = pattern!(
        r"\A(?:[^/]*\.pth|(?:site|user)customize(?:\.[^/]*|/__init__\.py)|\.\./(?:bin|Scripts)/python[^/]*|\.\./pyvenv\.cfg)\z"
    );
    // Each environment has these, and they are no package's.
    let is_the_environments = |name: &str| {
        package.fingerprint.is_none() && (name.starts_with("../") || name == "_virtualenv.pth")
    };
    let mut found = Vec::new();
    for (name, path) in &package.files {
        if runs_at_start.is_match(name.as_bytes()) && !is_the_environments(name) {
            let text = files::contents(path)?;
            let text = String::from_utf8_lossy(&text);
            found.push((
                name.clone(),
                Vec::from_iter(text.split_whitespace()).join(" "),
            ));
        }
    }
    Ok(found)
}
