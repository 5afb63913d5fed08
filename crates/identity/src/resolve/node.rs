//! `node FILE`.

use std::{ffi::OsString, path::Path};

use super::{
    Layer, Plan,
    flags::{self, Flag, Short, among},
};
use crate::{
    Error, file_name,
    survey::{self, Root},
};

const LOADERS: &str = "-r --require --import --loader --experimental-loader --snapshot-blob";
const INLINE: &str = "-e --eval -p --print -pe --run";
const OTHERS_WITH_VALUE: &str = "-C --conditions --allow-fs-read --allow-fs-write --cpu-prof-dir --diagnostic-dir \
    --disable-proto --disable-warning --dns-result-order --env-file --env-file-if-exists --experimental-default-type \
    --icu-data-dir --input-type --inspect-port --localstorage-file --max-http-header-size --openssl-config \
    --redirect-warnings --report-dir --report-directory --title --tls-cipher-list --tls-keylog \
    --unhandled-rejections --watch-path";

pub(super) fn resolve(plan: &mut Plan) -> Result<Layer, Error> {
    let args = plan.launch.args.clone();
    let (flags, rest) = split(&args);
    let Some((script, own_args)) = rest.split_first().filter(|(script, _)| *script != "-") else {
        return Ok(Layer::Opaque);
    };
    if flags.iter().any(|flag| flag.is(INLINE)) {
        return Ok(Layer::Opaque);
    }
    let script = plan.launch.folder.join(script);
    let Some(entry) = survey::node_file(&script) else {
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

    if let Some(node) = plan.informant(&plan.launch) {
        let version = node.output(&["--version"])?;
        plan.note_interpreter(format!("node {version}"), &node.program);
    }
    Ok(Layer::Last)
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
    let takes_value = |name: &str| {
        [LOADERS, INLINE, OTHERS_WITH_VALUE]
            .iter()
            .any(|names| among(names, name))
    };
    flags::split(args, Short::Whole, takes_value, "")
}
