//! `uvx` and `uv run`: uv installs, and a Python that it starts tells us its environment.

use std::{collections::BTreeMap, ffi::OsString, fs, path::PathBuf};

use super::{
    Layer, Plan,
    flags::{self, Flag, Short, among},
};
use crate::{Error, launch::ANSWER, pattern};

/// What `uv run` takes and `uv sync` doesn't.
const RUN_ONLY: &str = "-w --with --with-editable --with-requirements --env-file --no-env-file --no-project --isolated --no-sync";
const WITH_VALUE: &str = "-b -c -C -f -i -p -P -w --allow-insecure-host --build-constraints --cache-dir --color \
    --config-file --config-setting --config-settings-package --constraint --constraints --default-index --directory \
    --env-file --exclude-newer --exclude-newer-package --extra --extra-index-url --find-links --fork-strategy --from \
    --group --index --index-strategy --index-url --keyring-provider --link-mode --no-binary-package \
    --no-build-isolation-package --no-build-package --no-editable-package --no-extra --no-group --no-sources-package \
    --only-group --override --overrides --package --prerelease --prerelease-package --project --python \
    --python-platform --python-preference --refresh-package --reinstall-package --resolution --torch-backend \
    --upgrade-group --upgrade-package --with --with-editable --with-requirements";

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
        let is_module = flags.iter().any(|flag| flag.is("-m --module"));
        let is_script = flags.iter().any(|flag| flag.is("-s --script")) || target.ends_with(".py");
        flags.retain(|flag| !flag.is("-m --module -s --script"));
        if is_module {
            command.splice(..0, ["python".into(), "-m".into()]);
        } else if is_script {
            command.insert(0, "python".into());
            use_inline_metadata(plan, &mut flags, target)?;
        }
    } else {
        plan.dedicated = true;
        if !flags.iter().any(|flag| flag.is("--from")) {
            let name =
                target.split(['@', '=', '<', '>', '~', '!', '[', ' ']).next().unwrap_or_default();
            if name.contains(['/', ':', '\\']) || name.starts_with('.') {
                return Err(plan
                    .launch
                    .unresolved("for a URL or a path, write `--from SOURCE PROGRAM`"));
            }
            if !pattern!(r"^python[\d.]*$").is_match(name.as_bytes()) {
                flags.push(Flag { name: "--from".to_owned(), value: Some(target.to_owned()) });
            } else if target != "python" {
                flags.push(Flag { name: "--python".to_owned(), value: Some(target.to_owned()) });
            }
            command[0] = name.into();
        }
    }
    enter_environment(plan, subcommand, &flags)?;
    plan.launch.become_command(command);
    Ok(Layer::Peeled)
}

fn enter_environment(plan: &mut Plan, subcommand: &[&str], flags: &[Flag]) -> Result<(), Error> {
    // With -I and -S nothing that is installed runs yet. It then waits, because uv deletes some
    // environments when its command ends.
    let question = format!(
        "import json,os,sys;print('{ANSWER}'+json.dumps([os.getcwd(),{{k:v for k,v in os.environ.items() \
         if k!='LC_CTYPE' and (k+v).isprintable()}}]),flush=True);sys.stdin.read()"
    );
    let mut args: Vec<OsString> =
        subcommand.iter().map(OsString::from).chain(flags::words(flags)).collect();
    args.extend(["python", "-I", "-S", "-c", &question].map(OsString::from));
    let ((folder, environment), keeper) =
        plan.launch.ask::<(PathBuf, BTreeMap<String, String>)>(&args)?;
    plan.launch.folder = folder;
    plan.launch.adopt(environment);
    plan.keepers.push(keeper);
    Ok(())
}

/// A script that lists its own dependencies (PEP 723) runs in an environment of its own.
fn use_inline_metadata(plan: &Plan, flags: &mut Vec<Flag>, script: &str) -> Result<(), Error> {
    let directory: Vec<Flag> =
        flags.iter().filter(|flag| flag.is("--directory")).cloned().collect();
    let folder = plan
        .launch
        .folder
        .join(directory.last().and_then(|flag| flag.value.as_deref()).unwrap_or_default());
    if !pattern!(r"(?m)^(?:\xef\xbb\xbf)?# /// script\s*$")
        .is_match(&fs::read(folder.join(script)).unwrap_or_default())
    {
        return Ok(());
    }
    let (run_only, shared): (Vec<Flag>, Vec<Flag>) =
        flags.drain(..).partition(|flag| flag.is(RUN_ONLY));
    let for_script = |subcommand: &[&str], flags: &[Flag]| {
        let words = subcommand.iter().copied().chain(["--script", script]).map(OsString::from);
        plan.launch.output(&words.chain(flags::words(flags)).collect::<Vec<_>>())
    };
    for_script(&["sync"], &shared)?;
    let general: Vec<Flag> = shared
        .into_iter()
        .filter(|flag| flag.is("--directory --cache-dir --offline -q --quiet"))
        .collect();
    let python = for_script(&["python", "find"], &general)?;
    flags.extend(
        general.into_iter().chain(run_only).filter(|flag| !flag.is("--no-project --isolated")),
    );
    flags.extend(
        [("--no-project", None), ("--python", Some(python))]
            .map(|(name, value)| Flag { name: name.to_owned(), value }),
    );
    Ok(())
}
