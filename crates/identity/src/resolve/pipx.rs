//! `pipx run`: pipx does all its work, and is stopped as it is about to become the server.
//!
//! So pipx alone reads its flags, and chooses between pip and uv.

use std::{collections::BTreeMap, ffi::OsString};

use super::{Layer, Plan, flags::is_flag, is_python, wrappers};
use crate::{
    Error,
    launch::{ANSWER, Launch},
};

/// Its arguments are the mark of an answer, pipx's script or nothing, and pipx's own.
const QUESTION: &str = "
import sys
sys.path[:] = filter(None, sys.path)
import json, os, runpy
mark, script = sys.argv[1:3]
is_unicode = lambda text: text.encode(errors='ignore').decode() == text
def report(event, details):
    if event == 'os.exec':
        program, words, variables = details
        variables = {k: v for k, v in (variables or os.environ).items() if is_unicode(k + v)}
        print(mark + json.dumps([[os.fsdecode(program), *words[1:]], variables]), flush=True)
        os._exit(0)
sys.addaudithook(report)
sys.argv[:3] = ['pipx']
(runpy.run_path if script else runpy.run_module)(script or 'pipx', run_name='__main__')
";

pub(super) fn peel(plan: &mut Plan) -> Result<Layer, Error> {
    let subcommand = plan.launch.args.iter().find(|word| !is_flag(word));
    // On Windows pipx starts the server as a child, and so never comes to that point.
    if cfg!(windows) || subcommand.is_none_or(|word| word != "run") {
        return Ok(Layer::Opaque);
    }
    let Some((python, script)) = interpreter(&plan.launch)? else {
        return Ok(Layer::Opaque);
    };
    let question = ["-c".into(), QUESTION.into(), ANSWER.into(), script];
    let args = [&python.args, &question[..], &plan.launch.args].concat();
    let answer = python.ask::<(Vec<String>, BTreeMap<String, String>)>(&args);
    let ((command, environment), _) = answer.map_err(|error| match error {
        Error::Unresolved { reason, .. } => plan.launch.unresolved(reason),
        other => other,
    })?;
    plan.dedicated = true;
    plan.launch.adopt_only(environment);
    plan.launch
        .become_command(command.into_iter().map(OsString::from).collect());
    Ok(Layer::Peeled)
}

/// The Python that runs pipx, with only its own flags as arguments; and pipx's script, which is
/// empty under `python -m pipx`. None if pipx is no Python script, as behind a version manager.
fn interpreter(pipx: &Launch) -> Result<Option<(Launch, OsString)>, Error> {
    let mut python = pipx.clone();
    python.args.clear();
    if python.interpreted.take().is_some() {
        return Ok(Some((python, OsString::new())));
    }
    if !wrappers::script(&mut python)? {
        return Ok(None);
    }
    if python.stem() == "env" {
        wrappers::env(&mut python);
    }
    if !is_python(&python.stem()) {
        return Ok(None);
    }
    python.program = python.which(&python.program)?;
    Ok(python.args.pop().map(|script| (python, script)))
}
