//! `uvx` and `uv run`: uv installs, and a Python that it starts tells us its environment.

use std::{collections::BTreeMap, ffi::OsString, fs, path::PathBuf};

use super::{
    Layer, Plan,
    flags::{self, Flag, Short, among},
};
use crate::{Error, launch::ANSWER, pattern};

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

pub(super) fn peel(plan: &mut Plan) -> Result<Layer, Error> {
    let args = plan.launch.args.clone();
    let split = |args| flags::split(args, Short::Clustered, |name| among(WITH_VALUE, name), "");
    let (mut flags, rest) = split(&args);
    let (subcommand, rest): (&[&str], _) = match rest {
        _ if plan.launch.stem() == "uvx" => (&[], rest),
        [tool, run, rest @ ..] if tool == "tool" && run == "run" => (&["tool", "run"], rest),
        [run, rest @ ..] if run == "run" => (&["run"], rest),
        _ => return Ok(Layer::Opaque),
    };
    let (more, rest) = split(rest);
    flags.extend(more);
    let Some(target) = rest.first().and_then(|target| target.to_str()) else {
        return Ok(Layer::Opaque);
    };
    let mut command = rest.to_vec();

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
