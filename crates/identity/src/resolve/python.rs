//! `python FILE`, `python -m MODULE`, and so console scripts.

use std::{
    collections::BTreeSet,
    env,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use mcp_receipt_platform::RealPath;

use super::{
    Layer, Plan,
    flags::{self, Flag, Short, among},
};
use crate::{
    Error, canonical, file_name,
    launch::{ANSWER, Launch},
    pattern,
    survey::{Python, Root, Start},
};

/// Works out what `site` would add to the path, without letting it run any `.pth` file.
const QUESTION: &str = "
import json, os, site, sys
folder = os.path.dirname(os.path.abspath(sys.argv[2] or sys.executable))
prefixes, shared = [], True
for config in (os.path.join(place, 'pyvenv.cfg') for place in (folder, os.path.dirname(folder))):
    if os.path.isfile(config) and not prefixes:
        prefixes = [os.path.dirname(folder)]
        shared = b'include-system-site-packages=false' not in open(config, 'rb').read().lower().replace(b' ', b'')
        sys.prefix = prefixes[0]
own = site.getsitepackages(prefixes) if prefixes else []
user = [site.getusersitepackages()] if shared else []
system = site.getsitepackages([sys.base_prefix, sys.base_exec_prefix]) if shared else []
names = sorted(getattr(sys, 'stdlib_module_names', ()))
print(sys.argv[1] + json.dumps([sys.version.split()[0], sys.executable, own, user, system, names]))
";

type Answer = (
    String,
    PathBuf,
    Vec<PathBuf>,
    Vec<PathBuf>,
    Vec<PathBuf>,
    BTreeSet<String>,
);

/// What the interpreter is asked to run.
struct Target<'a> {
    start: Start,
    /// As users know it.
    name: String,
    own_args: &'a [OsString],
}

pub(super) fn resolve(plan: &mut Plan) -> Result<Layer, Error> {
    let args = plan.launch.args.clone();
    let (flags, rest) = flags::split(
        &args,
        Short::Clustered,
        |name| among("-c -m -W -X --check-hash-based-pycs", name),
        "-c -m",
    );
    let Some(Target {
        start,
        name,
        own_args,
    }) = find_target(&plan.launch, &flags, rest)?
    else {
        return Ok(Layer::Opaque);
    };
    let mut values = flags.iter().filter_map(|flag| flag.value.as_ref());
    if values.any(|value| value.starts_with("pycache_prefix")) {
        plan.partial
            .insert("python's -X pycache_prefix loads bytecode that is not covered".to_owned());
    }
    let Some(python) = examine(plan, &plan.launch.clone(), &flags, start)? else {
        return Ok(Layer::Opaque);
    };
    let script = |file| {
        Root::Python(Python {
            start: Start::Script(file),
            ..python.clone()
        })
    };
    plan.enter(Root::Python(python.clone()), &name, own_args, script);
    Ok(Layer::Last)
}

/// None for code that is given inline or on stdin.
fn find_target<'a>(
    launch: &Launch,
    flags: &[Flag],
    rest: &'a [OsString],
) -> Result<Option<Target<'a>>, Error> {
    if let Some(flag) = flags.last() {
        if flag.is("-c") {
            return Ok(None);
        }
        if flag.is("-m")
            && let Some(module) = &flag.value
        {
            return Ok(Some(Target {
                start: Start::Module(module.clone()),
                name: module.clone(),
                own_args: rest,
            }));
        }
    }
    let Some((script, own_args)) = rest.split_first() else {
        return Ok(None);
    };
    if script == "-" {
        return Ok(None);
    }
    let mut script = launch.folder.join(script);
    if script.is_dir() {
        script.push("__main__.py");
    }
    Ok(Some(Target {
        start: Start::Script(canonical(&script)?),
        name: file_name(&script),
        own_args,
    }))
}

/// Whether the file is a zip archive whose directory lists a `__main__.py`.
pub(super) fn is_zipapp(path: &Path) -> bool {
    let listed = pattern!(r"(?s)PK\x01\x02.{24}\x0b\x00.{16}__main__\.py");
    path.is_file() && fs::read(path).is_ok_and(|bytes| listed.is_match(&bytes))
}

/// Whether we can't read what this imports.
fn is_packed(start: &Start) -> bool {
    matches!(start, Start::Script(file) if file_name(file).ends_with(".pyc") || is_zipapp(file))
}

/// On Windows a console script is a small program beside the interpreter. Returns whether this is one.
pub(super) fn resolve_windows_launcher(plan: &mut Plan) -> Result<bool, Error> {
    let interpreter = Launch {
        program: plan.launch.program.with_file_name("python.exe"),
        ..plan.launch.clone()
    };
    if !interpreter.program.ends_with("Scripts/python.exe") || !interpreter.program.is_file() {
        return Ok(false);
    }
    let start = Start::Script(canonical(&plan.launch.program)?);
    let Some(python) = examine(plan, &interpreter, &[], start)? else {
        return Ok(false);
    };
    plan.enter(
        Root::Python(python),
        &plan.launch.stem(),
        &plan.launch.args.clone(),
        Root::File,
    );
    Ok(true)
}

/// None if it is an interpreter that must not be started yet.
fn examine(
    plan: &mut Plan,
    interpreter: &Launch,
    flags: &[Flag],
    start: Start,
) -> Result<Option<Python>, Error> {
    let Some(informant) = plan.informant(interpreter) else {
        return Ok(None);
    };
    let mut question = Vec::from(["-I", "-S", "-c", QUESTION, ANSWER].map(OsString::from));
    question.push(if informant.program == interpreter.program {
        OsString::new()
    } else {
        interpreter.program.clone().into()
    });
    let ((version, executable, own, mut user, system, standard), _) =
        informant.ask::<Answer>(&question)?;
    plan.note_interpreter(format!("python {version}"), &executable);
    // Outside a virtual environment, only the packages that the code imports are covered.
    if !system.is_empty() && is_packed(&start) {
        plan.partial.insert(
            "the script is packed, and may import packages that are not covered".to_owned(),
        );
    }

    let has = |names: &str| flags.iter().any(|flag| flag.is(names));
    let var = |name: &str| {
        if has("-E -I") {
            None
        } else {
            interpreter.var(name)
        }
    };
    if has("-s -I") || var("PYTHONNOUSERSITE").is_some() {
        user.clear();
    }
    for name in ["PYTHONPATH", "PYTHONHOME"]
        .into_iter()
        .filter(|name| var(name).is_some())
    {
        plan.partial.insert(format!("{name} loads more code"));
    }
    let existing = |folder: PathBuf| interpreter.folder.join(folder).real_path().ok();
    let sites = if has("-S") {
        Vec::new()
    } else {
        [own, user, system].concat()
    };
    let searches_folder = !has("-I -P") && var("PYTHONSAFEPATH").is_none();
    Ok(Some(Python {
        start,
        folder: searches_folder.then(|| interpreter.folder.clone()),
        path: var("PYTHONPATH")
            .into_iter()
            .flat_map(env::split_paths)
            .filter_map(existing)
            .collect(),
        sites: sites.into_iter().filter_map(existing).collect(),
        standard,
        dedicated: plan.dedicated,
    }))
}
