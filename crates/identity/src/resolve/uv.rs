//! `uvx` and `uv run`: uv installs, and a Python that it starts tells us its environment.

use std::{collections::BTreeMap, ffi::OsString, fs, path::PathBuf};

use super::{
    Layer, Plan,
    flags::{self, Flag, Short, among},
    is_python,
    package_command::{Asked, Registry, Spec, absolute_if_there, python_name},
};
use crate::{
    Error,
    launch::{ANSWER, Launch},
    pattern,
};

/// What `uv run` takes and `uv sync` doesn't.
const RUN_ONLY: &str = "-w --with --with-editable --with-requirements \
    --env-file --no-env-file --no-project --isolated --no-sync";
const WITH_VALUE: &str = "-b -c -C -f -i -p -P -w --allow-insecure-host --build-constraints --cache-dir --color \
    --config-file --config-setting --config-settings-package --constraint --constraints --default-index --directory \
    --env-file --exclude-newer --exclude-newer-package --extra --extra-index-url --find-links --fork-strategy --from \
    --group --index --index-strategy --index-url --keyring-provider --link-mode --no-binary-package \
    --no-build-isolation-package --no-build-package --no-editable-package --no-extra --no-group --no-sources-package \
    --only-group --override --overrides --package --prerelease --prerelease-package --project --python \
    --python-platform --python-preference --refresh-package --reinstall-package --resolution --torch-backend \
    --upgrade-group --upgrade-package --with --with-editable --with-requirements";

/// With -I and -S nothing that is installed runs yet. It then waits, because uv deletes some
/// environments when its command ends.
const QUESTION: &str = "
import glob, json, os, sys
is_unicode = lambda text: text.encode(errors='ignore').decode() == text
variables = {k: v for k, v in os.environ.items() if k != 'LC_CTYPE' and is_unicode(k + v)}
prefix = glob.escape(os.path.dirname(os.path.dirname(sys.executable)))
origins = (path for lib in ('lib/*', 'Lib') for path in glob.glob(f'{prefix}/{lib}/site-packages/*/direct_url.json'))
from_urls = sorted({os.path.basename(os.path.dirname(path)).split('-')[0] for path in origins})
print(sys.argv[1] + json.dumps([os.getcwd(), variables, from_urls]), flush=True)
sys.stdin.read()
";

/// What `uvx` and `uv pip install` both take, and mean the same by.
const FOR_INSTALLING: &str = "-b -c -C -f -i --allow-insecure-host --build-constraints --cache-dir --config-file \
    --config-setting --config-settings-package --constraint --constraints --default-index --exclude-newer \
    --exclude-newer-package --extra-index-url --find-links --fork-strategy --index --index-strategy --index-url \
    --keyring-provider --native-tls --no-build --no-config --no-index --override --overrides --prerelease \
    --prerelease-package --resolution --system-certs --torch-backend --trusted-host";
const FOR_CHOOSING_PYTHON: &str =
    "-p --python --python-preference --managed-python --no-managed-python --no-python-downloads";
/// These change nothing in what is installed, or in how it is started.
const WITHOUT_BEARING: &str = "-n -P -q -U -v --color --compile-bytecode --isolated --link-mode --no-cache --no-env-file \
    --no-progress --offline --quiet --refresh --refresh-package --reinstall --reinstall-package --upgrade \
    --upgrade-package --verbose";
const WITH_PATH: &str = "-b -c -f -p --build-constraints --cache-dir --config-file --constraint --constraints \
    --find-links --override --overrides --python";

/// The arguments of `uvx`, `uv tool run` or `uv run`.
struct Run {
    subcommand: &'static [&'static str],
    flags: Vec<Flag>,
    target: String,
    server_args: Vec<OsString>,
}

impl Run {
    fn read(launch: &Launch) -> Option<Self> {
        let split = |args| flags::split(args, Short::Clustered, |name| among(WITH_VALUE, name), "");
        let (mut flags, rest) = split(&launch.args);
        let (subcommand, rest): (&[&str], _) = match rest {
            _ if launch.stem() == "uvx" => (&[], rest),
            [tool, run, rest @ ..] if tool == "tool" && run == "run" => (&["tool", "run"], rest),
            [run, rest @ ..] if run == "run" => (&["run"], rest),
            _ => return None,
        };
        let (more, rest) = split(rest);
        flags.extend(more);
        let (target, server_args) = rest.split_first()?;
        Some(Self {
            subcommand,
            flags,
            target: target.to_str()?.to_owned(),
            server_args: server_args.to_vec(),
        })
    }
}

pub(super) fn spec(launch: &Launch) -> Option<Asked> {
    let run = Run::read(launch)?;
    let mut from = None;
    let mut with = Vec::new();
    let mut flags = Vec::new();
    let mut runtime_flags = Vec::new();
    for mut flag in run.flags {
        if flag.is(WITH_PATH) {
            let path = flag.value.as_ref();
            flag.value = path.map(|path| absolute_if_there(&launch.folder, path));
        }
        match flag.name.as_str() {
            "--from" => from = flag.value,
            "-w" | "--with" => with.extend(requirements(&flag.value?)),
            name if among(FOR_INSTALLING, name) => flags.push(flag),
            name if among(FOR_CHOOSING_PYTHON, name) => runtime_flags.push(flag),
            name if among(WITHOUT_BEARING, name) => {}
            _ => return None,
        }
    }
    let program = from.is_some().then(|| run.target.clone());
    let main = as_requirement(&from.unwrap_or(run.target));
    let is_tool = run.subcommand != ["run"] && !is_python(python_name(&main)?);
    let packages = [vec![main], with].concat();
    if !is_tool
        || packages
            .iter()
            .any(|package| python_name(package).is_none())
    {
        return None;
    }
    let spec = Spec {
        registry: Registry::Python,
        packages,
        program,
        flags: flags::texts(&flags),
        runtime_flags: flags::texts(&runtime_flags),
    };
    Some((spec, run.server_args))
}

/// `name@1` as `name==1`, and `name@latest` as `name`.
fn as_requirement(tool: &str) -> String {
    match tool.split_once('@') {
        Some((name, "latest")) => name.to_owned(),
        Some((name, version)) => format!("{name}=={version}"),
        None => tool.to_owned(),
    }
}

/// One `--with` may name several, with commas between. A range or a list of extras has commas too.
fn requirements(list: &str) -> Vec<String> {
    let mut requirements: Vec<String> = Vec::new();
    for piece in list.split(',').map(str::trim) {
        let is_unfinished = |last: &&mut String| {
            piece.starts_with(['<', '>', '=', '!', '~'])
                || (last.contains('[') && !last.contains(']'))
        };
        match requirements.last_mut().filter(is_unfinished) {
            Some(last) => *last += &format!(",{piece}"),
            None => requirements.push(piece.to_owned()),
        }
    }
    requirements
}

pub(super) fn peel(plan: &mut Plan) -> Result<Layer, Error> {
    let Some(run) = Run::read(&plan.launch) else {
        return Ok(Layer::Opaque);
    };
    let Run {
        subcommand,
        mut flags,
        ..
    } = run;
    let target = run.target.as_str();
    let mut command = [vec![target.into()], run.server_args].concat();

    if subcommand == ["run"] {
        if target == "-" || target.contains("://") {
            return Ok(Layer::Opaque);
        }
        name_interpreter(plan, &mut flags, &mut command, target)?;
        enter_environment(plan, subcommand, &flags)?;
    } else {
        plan.dedicated = true;
        command[0] = install_tool(plan, subcommand, flags, target)?.into();
    }
    plan.launch.become_command(command);
    Ok(Layer::Peeled)
}

/// Where `uv run` is given a module or a script, puts the `python` that it implies in `command`.
fn name_interpreter(
    plan: &Plan,
    flags: &mut Vec<Flag>,
    command: &mut Vec<OsString>,
    target: &str,
) -> Result<(), Error> {
    let is_module = flags.iter().any(|flag| flag.is("-m --module"));
    let is_script = flags.iter().any(|flag| flag.is("-s --script")) || target.ends_with(".py");
    flags.retain(|flag| !flag.is("-m --module -s --script"));
    if is_module {
        command.splice(..0, ["python".into(), "-m".into()]);
    } else if is_script {
        command.insert(0, "python".into());
        use_inline_metadata(plan, flags, target)?;
    }
    Ok(())
}

/// Enters the environment of the tool `target`, and returns the name of its program.
fn install_tool(
    plan: &mut Plan,
    subcommand: &[&str],
    mut flags: Vec<Flag>,
    target: &str,
) -> Result<String, Error> {
    if flags.iter().any(|flag| flag.is("--from")) {
        enter_environment(plan, subcommand, &flags)?;
        return Ok(target.to_owned());
    }
    let name = target
        .split(['@', '=', '<', '>', '~', '!', '[', ' '])
        .next()
        .unwrap_or_default();
    let naming_target = |flag: &str| Flag {
        name: flag.to_owned(),
        value: Some(target.to_owned()),
    };
    if !pattern!(r"^python[\d.]*$").is_match(name.as_bytes()) {
        flags.push(naming_target("--from"));
    } else if target != "python" {
        flags.push(naming_target("--python"));
    }
    let from_urls = enter_environment(plan, subcommand, &flags)?;
    let is_path_or_url = name.contains(['/', ':', '\\']) || name.starts_with('.');
    if is_path_or_url {
        program_of_source(plan, &from_urls)
    } else {
        Ok(name.to_owned())
    }
}

/// A path or URL stands for the program that is named as its package is.
fn program_of_source(plan: &Plan, from_urls: &[String]) -> Result<String, Error> {
    if let [package] = from_urls {
        for program in [package.replace('_', "-"), package.clone()] {
            if plan.launch.which(&program).is_ok() {
                return Ok(program);
            }
        }
    }
    Err(plan
        .launch
        .unresolved("name the program: `--from SOURCE PROGRAM`"))
}

/// Returns the packages there that came from a path or URL.
fn enter_environment(
    plan: &mut Plan,
    subcommand: &[&str],
    flags: &[Flag],
) -> Result<Vec<String>, Error> {
    let mut args: Vec<OsString> = subcommand
        .iter()
        .map(OsString::from)
        .chain(flags::words(flags))
        .collect();
    args.extend(["python", "-I", "-S", "-c", QUESTION, ANSWER].map(OsString::from));
    let ((folder, environment, from_urls), keeper) =
        plan.launch
            .ask::<(PathBuf, BTreeMap<String, String>, Vec<String>)>(&args)?;
    plan.launch.folder = folder;
    plan.launch.adopt(environment);
    plan.keepers.push(keeper);
    Ok(from_urls)
}

/// A script that lists its own dependencies (PEP 723) runs in an environment of its own.
fn use_inline_metadata(plan: &Plan, flags: &mut Vec<Flag>, script: &str) -> Result<(), Error> {
    if !has_inline_metadata(plan, flags, script) {
        return Ok(());
    }
    let (run_only, shared): (Vec<Flag>, Vec<Flag>) =
        flags.drain(..).partition(|flag| flag.is(RUN_ONLY));
    let for_script = |subcommand: &[&str], flags: &[Flag]| {
        let words = subcommand
            .iter()
            .copied()
            .chain(["--script", script])
            .map(OsString::from);
        plan.launch
            .output(&words.chain(flags::words(flags)).collect::<Vec<_>>())
    };
    for_script(&["sync"], &shared)?;
    let general: Vec<Flag> = shared
        .into_iter()
        .filter(|flag| flag.is("--directory --cache-dir --offline -q --quiet"))
        .collect();
    let python = for_script(&["python", "find"], &general)?;
    flags.extend(
        general
            .into_iter()
            .chain(run_only)
            .filter(|flag| !flag.is("--no-project --isolated")),
    );
    flags.extend(
        [("--no-project", None), ("--python", Some(python))].map(|(name, value)| Flag {
            name: name.to_owned(),
            value,
        }),
    );
    Ok(())
}

fn has_inline_metadata(plan: &Plan, flags: &[Flag], script: &str) -> bool {
    let directory = flags
        .iter()
        .rfind(|flag| flag.is("--directory"))
        .and_then(|flag| flag.value.as_deref())
        .unwrap_or_default();
    let text = fs::read(plan.launch.folder.join(directory).join(script)).unwrap_or_default();
    pattern!(r"(?m)^(?:\xef\xbb\xbf)?# /// script\s*$").is_match(&text)
}
