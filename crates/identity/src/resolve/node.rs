//! `node FILE`.

use std::{ffi::OsString, path::Path};

use mcp_receipt_platform::RealPath;

use super::{
    Layer, Plan,
    flag_tables::NODE,
    flags::{self, Flag, among},
};
use crate::{
    Error, file_name,
    survey::{self, Root},
};

const LOADERS: &str = "-r --require --import --loader --experimental-loader --snapshot-blob \
    --experimental-config-file --experimental-default-config-file";
const INLINE: &str = "-e --eval -p --print -pe --run";

pub(super) fn resolve(plan: &mut Plan) -> Result<Layer, Error> {
    let args = plan.launch.args.clone();
    let (flags, rest) = split(&args);
    let Some((script, own_args)) = rest.split_first().filter(|(script, _)| *script != "-") else {
        return Ok(Layer::Opaque);
    };
    if flags.iter().any(|flag| flag.is(INLINE)) {
        return Ok(Layer::Opaque);
    }
    // With `=`, a flag can't be taking the word that we hold to be the script.
    let is_certain = flags
        .iter()
        .all(|flag| flag.value.is_some() || NODE.has(&flag.name));
    if !is_certain {
        plan.doubt_flags();
    }
    let script = plan.launch.folder.join(script);
    let Some(entry) = survey::node_file(&script) else {
        if !is_certain {
            return Ok(Layer::Opaque);
        }
        return Err(plan
            .launch
            .unresolved(format!("there is no script {}", script.display())));
    };
    plan.enter(Root::Node(entry), &file_name(&script), own_args, Root::Node);

    let inherited = inherited_flags(plan);
    note_loaders(plan, &flags, &inherited);
    cover_loaded(plan, &flags);
    cover_loaded(plan, &inherited);
    plan.preloads("NODE_PATH");

    if is_bun(&plan.launch.program) {
        plan.partial
            .insert("bun stands in for node, and may load more code".to_owned());
    } else if let Some(node) = plan.informant(&plan.launch) {
        let version = node.output(&["--version"])?;
        plan.note_interpreter(format!("node {version}"), &node.program);
    }
    Ok(Layer::Last)
}

/// bunx puts a link to bun on PATH under this name, if told to or if there is no node.
fn is_bun(node: &Path) -> bool {
    node.real_path()
        .is_ok_and(|file| file_name(&file).starts_with("bun"))
}

/// The flags in `NODE_OPTIONS`.
fn inherited_flags(plan: &Plan) -> Vec<Flag> {
    let options = plan.launch.var("NODE_OPTIONS").unwrap_or_default();
    let options = options.to_string_lossy().replace('"', "");
    let words: Vec<OsString> = options.split_whitespace().map(OsString::from).collect();
    split(&words).0
}

/// Marks the digest as partial for each way in which node is told to load more code.
fn note_loaders(plan: &mut Plan, flags: &[Flag], inherited: &[Flag]) {
    if inherited.iter().any(|flag| flag.is(LOADERS)) {
        plan.partial
            .insert("NODE_OPTIONS loads more code".to_owned());
    }
    if let Some(flag) = flags.iter().find(|flag| flag.is(LOADERS)) {
        plan.partial
            .insert(format!("node's {} loads more code", flag.name));
    }
    let env_files = flags
        .iter()
        .filter(|flag| flag.is("--env-file --env-file-if-exists"))
        .filter_map(|flag| flag.value.as_ref());
    let mut texts = env_files.filter_map(|file| std::fs::read(plan.launch.folder.join(file)).ok());
    if texts.any(|text| crate::pattern!(r"(?m)^[^#\n]*NODE_(?:OPTIONS|PATH)").is_match(&text)) {
        plan.partial
            .insert("node's --env-file may load more code".to_owned());
    }
}

/// Covers the files and packages that loader flags name.
fn cover_loaded(plan: &mut Plan, flags: &[Flag]) {
    let folder = &plan.launch.folder;
    let loaders = flags.iter().filter(|flag| flag.is(LOADERS));
    for loaded in loaders.filter_map(|flag| flag.value.as_ref()) {
        let path = folder.join(Path::new(loaded.trim_start_matches("file://")));
        plan.roots.push(match survey::node_file(&path) {
            Some(file) => Root::Node(file),
            None => Root::NodeImport(folder.clone(), loaded.clone()),
        });
    }
}

fn split(args: &[OsString]) -> (Vec<Flag>, &[OsString]) {
    flags::split(args, NODE.short, |name| among(NODE.with_value, name), "")
}
