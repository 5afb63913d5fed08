//! `uvx` and `uv run`: uv installs, and a Python that it starts tells us its environment.

use std::{collections::BTreeMap, ffi::OsString, path::PathBuf};

use super::{
    Layer, Plan,
    flag_tables::UV,
    flags::{self, Flag, Unread, among},
    is_python,
    package_command::{Asked, Registry, Spec, absolute_if_there, python_name},
    uv_run::{self, Target},
};
use crate::{
    Error,
    launch::{ANSWER, Launch},
    pattern,
    survey::normalised,
};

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
const FOR_INSTALLING: &str = "-b -c -C -f -i --allow-insecure-host --build-constraint --build-constraints \
    --cache-dir --config-file --config-setting --config-settings \
    --config-settings-package --constraint --constraints --default-index --exclude-newer \
    --exclude-newer-package --extra-index-url --find-links --fork-strategy --index --index-strategy --index-url \
    --keyring-provider --native-tls --no-build --no-config --no-index --offline --override --overrides --pre --prerelease \
    --prerelease-package --resolution --system-certs --torch-backend --trusted-host";
const FOR_CHOOSING_PYTHON: &str =
    "-p --python --python-preference --managed-python --no-managed-python --no-python-downloads";
/// These change nothing in what is installed, or in how it is started.
const WITHOUT_BEARING: &str = "-n -P -q -U -v --color --compile-bytecode --isolated --link-mode --no-cache --no-env-file \
    --no-progress --quiet --refresh --refresh-package --reinstall --reinstall-package --upgrade \
    --upgrade-package --verbose --compile --force-reinstall --no-cache-dir --no-color --show-resolution";
/// With these, uvx passes over a tool that is installed.
const PAST_INSTALLED: &str =
    "-n -P -U --isolated --no-cache --refresh --refresh-package --reinstall --upgrade";
const WITH_PATH: &str = "-b -c -f -p --build-constraint --build-constraints --cache-dir --config-file --constraint --constraints \
    --find-links --override --overrides --python";

/// The arguments of `uvx`, `uv tool run` or `uv run`.
struct Run {
    subcommand: &'static [&'static str],
    flags: Vec<Flag>,
    target: String,
    server_args: Vec<OsString>,
}

impl Run {
    fn read(launch: &Launch) -> Result<Self, Unread> {
        let subcommand: &[&str] = match UV.split(&launch.args)?.1 {
            _ if launch.stem() == "uvx" => &[],
            [tool, ..] if tool == "tool" => &["tool", "run"],
            _ => &["run"],
        };
        let (flags, rest) = UV.split_around(subcommand, &launch.args)?;
        let (target, server_args) = rest.split_first().ok_or(Unread::OtherUse)?;
        Ok(Self {
            subcommand,
            flags,
            target: target.to_str().ok_or(Unread::OtherUse)?.to_owned(),
            server_args: server_args.to_vec(),
        })
    }
}

pub(super) fn spec(launch: &Launch) -> Option<Asked> {
    let run = Run::read(launch).ok()?;
    let mut from = None;
    let mut with = Vec::new();
    let mut flags = Vec::new();
    let mut runtime_flags = Vec::new();
    let passes_installed = run.flags.iter().any(|flag| flag.is(PAST_INSTALLED));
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
    let tool = from.unwrap_or(run.target);
    let is_plain = with.is_empty() && flags.is_empty() && runtime_flags.is_empty();
    let takes_installed = is_plain && !passes_installed && python_name(&tool) == Some(&tool);
    let main = as_requirement(&tool);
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
        takes_installed,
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
    let run = match Run::read(&plan.launch) {
        Ok(run) => run,
        Err(unread) => return Ok(plan.leave(unread)),
    };
    let given = plan.launch.clone();
    let command = if run.subcommand == ["run"] {
        enter_project(plan, &run)?
    } else {
        install_tool(plan, &run)?.map(|program| vec![program.into()])
    };
    let Some(command) = command else {
        plan.launch = given;
        plan.keepers.clear();
        return Ok(Layer::Opaque);
    };
    plan.launch
        .become_command([command, run.server_args].concat());
    Ok(Layer::Peeled)
}

/// Enters the environment of `uv run`, and returns the command that its target stands for.
fn enter_project(plan: &mut Plan, run: &Run) -> Result<Option<Vec<OsString>>, Error> {
    let Some(target) = Target::read(&plan.launch, &run.flags, &run.target) else {
        return Ok(None);
    };
    let Some(flags) = uv_run::flags_for_python(&plan.launch, &run.flags, &target)? else {
        return Ok(None);
    };
    enter_environment(plan, run.subcommand, &flags)?;
    Ok(Some(target.command(&plan.launch)))
}

/// Enters the environment of the tool, and returns the name of its program.
fn install_tool(plan: &mut Plan, run: &Run) -> Result<Option<String>, Error> {
    plan.dedicated = true;
    let target = run.target.as_str();
    let mut flags = run.flags.clone();
    if flags.iter().any(|flag| flag.is("--from")) {
        enter_environment(plan, run.subcommand, &flags)?;
        return Ok(Some(target.to_owned()));
    }
    let name = target
        .split(['@', '=', '<', '>', '~', '!', '[', ' '])
        .next()
        .unwrap_or_default();
    if !pattern!(r"^python[\d.]*$").is_match(name.as_bytes()) {
        flags.push(Flag::new("--from", Some(target.to_owned())));
    } else if target != "python" {
        flags.push(Flag::new("--python", Some(target.to_owned())));
    }
    let from_urls = enter_environment(plan, run.subcommand, &flags)?;
    if python_name(name).is_some() {
        return Ok(Some(first_program(
            plan,
            [name.to_owned(), normalised(name)],
        )));
    }
    // A path or URL stands for the program that is named as its package is.
    Ok(match from_urls.as_slice() {
        [package] => Some(first_program(plan, [normalised(package), package.clone()])),
        _ => None,
    })
}

/// The usual spelling of a program's name, unless only the other is there.
fn first_program(plan: &Plan, [usual, other]: [String; 2]) -> String {
    if plan.launch.which(&usual).is_err() && plan.launch.which(&other).is_ok() {
        other
    } else {
        usual
    }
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
