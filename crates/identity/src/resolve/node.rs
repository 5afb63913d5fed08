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
    let (mut flags, rest) = split(&args);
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

    let options = plan
        .launch
        .var("NODE_OPTIONS")
        .unwrap_or_default()
        .to_string_lossy()
        .replace('"', "");
    let options: Vec<OsString> = options.split_whitespace().map(OsString::from).collect();
    let inherited = split(&options).0;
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
    flags.extend(inherited);
    for loaded in flags
        .into_iter()
        .filter(|flag| flag.is(LOADERS))
        .filter_map(|flag| flag.value)
    {
        let found = survey::node_file(
            &plan
                .launch
                .folder
                .join(Path::new(loaded.trim_start_matches("file://"))),
        );
        plan.roots.push(found.map_or_else(
            || Root::NodeImport(plan.launch.folder.clone(), loaded),
            Root::Node,
        ));
    }
    plan.preloads("NODE_PATH");

    let version = plan.launch.output(&["--version"])?;
    plan.note_interpreter(format!("node {version}"), &plan.launch.program.clone());
    Ok(Layer::Last)
}

fn split(args: &[OsString]) -> (Vec<Flag>, &[OsString]) {
    let takes_value = |name: &str| {
        [LOADERS, INLINE, OTHERS_WITH_VALUE]
            .iter()
            .any(|names| among(names, name))
    };
    flags::split(args, Short::Whole, takes_value, "")
}
