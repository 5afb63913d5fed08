//! What an entry runs, however a config spells it. Entries with one subject are one server.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use mcp_receipt_core::Hash;
use mcp_receipt_identity::{has_code_extension, is_launcher, package_command};
use mcp_receipt_platform::RealPath;
use serde::{Deserialize, Serialize};

use super::{
    launch::Launch,
    places::{Owner, Place},
    server::Server,
    url::Template,
};

/// Hashed, since arguments may be secret.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Subject {
    /// Its package, image, script, program or endpoint, without a version.
    pub(super) code: Hash,
    pub(super) arguments: Hash,
}

impl Subject {
    pub(super) fn of(server: &Server, place: &Place) -> Self {
        let url = server
            .wrapped_url()
            .or(server.url().map(|(_, url)| url.to_owned()));
        let (code, arguments) = match url {
            Some(url) => {
                // A query or a key may choose a project, as an argument does.
                let parts = Template::of(&url).variables.into_iter();
                (endpoint(&url), parts.map(|(_, part)| part).collect())
            }
            None => local(server, place),
        };
        // A bridge such as `mcp-remote` is another server for each URL.
        let reached = arguments
            .iter()
            .filter(|word| word.starts_with("http") && word.contains("://"));
        let code = Vec::from_iter([code].into_iter().chain(reached.map(|url| endpoint(url))));
        Self {
            code: Hash::of(code.join("\0").as_bytes()),
            arguments: Hash::of(arguments.join("\0").as_bytes()),
        }
    }
}

fn endpoint(url: &str) -> String {
    let public = Template::of(url);
    let address = public.text.split('?').next().unwrap_or_default();
    // Where a variable stands for the host, only that variable tells two servers apart.
    let address = if address.starts_with("http") && !address.contains("//{") {
        address
    } else {
        url
    };
    address.trim_end_matches('/').to_owned()
}

/// Its code, and the server's own arguments.
fn local(server: &Server, place: &Place) -> (String, Vec<String>) {
    let launch = Launch::of(server, place);
    let words = server.own_part(&launch.words);
    if let Some(package) = package(words, &launch) {
        return package;
    }
    let (program, arguments) = words
        .split_first()
        .map_or(("", words), |(first, rest)| (first, rest));
    let path = launch.environment.get(&OsString::from("PATH"));
    let found = which::which_in(program, path, &launch.folder).ok();
    let runs_other_code = is_launcher(Path::new(program));
    let script = arguments.iter().enumerate().find_map(|(at, word)| {
        let file = launch.folder.join(word).real_path().ok()?;
        (file.is_file() && has_code_extension(&file)).then_some((at + 1, file))
    });
    if let (Some(python), Some((module, rest))) = (&found, installed_module(arguments, &launch)) {
        return (format!("{} -m {module}", python.display()), rest.to_vec());
    }
    match (&place.owner, found, script) {
        // Each version has a folder of its own.
        (Owner::Plugin(root), ..) => (
            within(
                root.parent().map(Path::to_owned),
                &[server.key().to_owned()],
            ),
            Vec::new(),
        ),
        (_, _, Some((rest, script))) if runs_other_code => {
            (script.display().to_string(), arguments[rest..].to_vec())
        }
        (_, Some(program), _) if !runs_other_code => {
            (program.display().to_string(), arguments.to_vec())
        }
        // Such as `make serve`, which runs whatever its project has.
        _ if arguments.iter().any(|word| Path::new(word).is_absolute()) => {
            (within(None, words), Vec::new())
        }
        _ => (within(server.project(place), words), Vec::new()),
    }
}

/// The module after `-m` and its arguments, unless the folder or the entry says where that module is.
fn installed_module<'a>(
    arguments: &'a [String],
    launch: &Launch,
) -> Option<(&'a str, &'a [String])> {
    let [flag, module, rest @ ..] = arguments else {
        return None;
    };
    let nearby = launch.folder.join(module.split('.').next()?);
    let is_elsewhere = nearby.exists()
        || nearby.with_extension("py").exists()
        || launch
            .environment
            .contains_key(&OsString::from("PYTHONPATH"));
    (flag == "-m" && !is_elsewhere).then_some((module, rest))
}

fn package(words: &[String], launch: &Launch) -> Option<(String, Vec<String>)> {
    let words = Vec::from_iter(words.iter().map(OsString::from));
    let command = package_command(&words, &launch.coverage())?;
    let name = command.spec.name();
    let program = command.spec.program.filter(|program| *program != name);
    let arguments = command
        .arguments
        .iter()
        .map(|word| word.to_string_lossy().into_owned());
    Some((
        format!("{:?} {name} {program:?}", command.spec.registry),
        arguments.collect(),
    ))
}

fn within(folder: Option<PathBuf>, words: &[String]) -> String {
    format!("{folder:?} {words:?}")
}
