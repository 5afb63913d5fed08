//! A command as it is peeled, layer by layer, down to the code that runs.

use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
    io::{self, BufRead, BufReader, Read, Write},
    path::{Path, PathBuf},
    process::{Child, ChildStderr, Command, Stdio},
    thread,
};

use mcp_receipt_platform::variable_name;
use serde::de::DeserializeOwned;

use crate::{Error, Options, batch::command_for, canonical, file_name};

/// Starts the line that answers a question, since launchers print other things too.
pub(crate) const ANSWER: &str = "mcp-receipt-answer:";
const QUOTED_STDERR_LINES: usize = 6;

#[derive(Clone, Debug)]
pub(crate) struct Launch {
    pub(crate) program: PathBuf,
    pub(crate) args: Vec<OsString>,
    pub(crate) folder: PathBuf,
    pub(crate) environment: BTreeMap<OsString, OsString>,
    /// Set if `program` is an interpreter that runs a launcher. `args` are then that launcher's.
    pub(crate) interpreted: Option<Interpreted>,
}

/// A launcher that is started as `node npx-cli.js` or `python -m uv`.
#[derive(Clone, Debug)]
pub(crate) struct Interpreted {
    pub(crate) name: String,
    /// The interpreter's arguments, up to the launcher's own.
    pub(crate) words: Vec<OsString>,
}

/// A process that has answered, and exits when its stdin closes, which dropping this does.
#[derive(Debug)]
pub(crate) struct Asked(Child);

impl Launch {
    pub(crate) fn new(command: &[OsString], options: &Options) -> Result<Self, Error> {
        let folder = match &options.folder {
            Some(folder) => canonical(folder)?,
            None => env::current_dir().map_err(|error| Error::Read(".".into(), error))?,
        };
        let mut launch = Self {
            program: PathBuf::new(),
            args: Vec::new(),
            folder,
            environment: BTreeMap::new(),
            interpreted: None,
        };
        let environment = options
            .environment
            .clone()
            .unwrap_or_else(|| env::vars_os().collect());
        for (name, value) in environment {
            launch.set(name, value);
        }
        launch.become_command(command.to_vec());
        Ok(launch)
    }

    pub(crate) fn become_command(&mut self, mut words: Vec<OsString>) {
        self.program = if words.is_empty() {
            PathBuf::new()
        } else {
            words.remove(0).into()
        };
        self.args = words;
        self.interpreted = None;
    }

    /// The program's name, as launchers are known by it.
    pub(crate) fn stem(&self) -> String {
        if let Some(launcher) = &self.interpreted {
            return launcher.name.clone();
        }
        let name = file_name(&self.program).to_ascii_lowercase();
        [".exe", ".cmd", ".bat"]
            .iter()
            .find_map(|suffix| name.strip_suffix(suffix))
            .unwrap_or(&name)
            .to_owned()
    }

    pub(crate) fn var(&self, name: &str) -> Option<&OsStr> {
        self.environment
            .get(&variable_name(name))
            .map(OsString::as_os_str)
            .filter(|value| !value.is_empty())
    }

    pub(crate) fn set(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) {
        self.environment
            .insert(variable_name(name), value.as_ref().to_owned());
    }

    pub(crate) fn unset(&mut self, name: impl AsRef<OsStr>) {
        self.environment.remove(&variable_name(name));
    }

    /// Takes over what a launcher added to the environment.
    pub(crate) fn adopt(&mut self, reported: BTreeMap<String, String>) {
        for (name, value) in reported {
            // A value that isn't Unicode came back garbled, and so stays as it was.
            if self
                .environment
                .get(&variable_name(&name))
                .is_none_or(|own| own.to_str().is_some())
            {
                self.set(name, value);
            }
        }
    }

    /// As [`adopt`](Self::adopt), for a launcher that also removes variables.
    pub(crate) fn adopt_only(&mut self, reported: BTreeMap<String, String>) {
        self.environment
            .retain(|name, value| name.to_str().is_none() || value.to_str().is_none());
        self.adopt(reported);
    }

    pub(crate) fn put_first_on_path(&mut self, folder: PathBuf) -> Result<(), Error> {
        let others = self.var("PATH").into_iter().flat_map(env::split_paths);
        let path = env::join_paths([folder].into_iter().chain(others));
        let path = path.map_err(|error| self.unresolved(error))?;
        self.set("PATH", path);
        Ok(())
    }

    /// Finds a program as the shell would: by PATH, and on Windows by PATHEXT.
    pub(crate) fn which(&self, program: impl AsRef<OsStr>) -> Result<PathBuf, Error> {
        let path = self.var("PATH").unwrap_or(OsStr::new("/usr/bin:/bin"));
        let found = which::which_in(&program, Some(path), &self.folder);
        let name = program.as_ref().to_string_lossy().into_owned();
        let path = Path::new(&program);
        let is_there = || path.components().count() > 1 && self.folder.join(path).exists();
        found.map_err(|_| {
            if is_there() {
                Error::NotExecutable(name)
            } else {
                Error::NotFound(name)
            }
        })
    }

    pub(crate) fn command(&self) -> Command {
        self.with(&self.args)
    }

    /// The program with other arguments.
    fn with(&self, args: &[impl AsRef<OsStr>]) -> Command {
        let mut command = command_for(&self.program);
        if let Some(launcher) = &self.interpreted {
            command.args(&launcher.words);
        }
        command
            .args(args)
            .current_dir(&self.folder)
            .envs(&self.environment);
        for (name, _) in
            env::vars_os().filter(|(name, _)| !self.environment.contains_key(&variable_name(name)))
        {
            command.env_remove(name);
        }
        command
    }

    /// Runs the program with other arguments, and returns what it printed.
    pub(crate) fn output(&self, args: &[impl AsRef<OsStr>]) -> Result<String, Error> {
        let output = self.with(args).stdin(Stdio::null()).output();
        let output = output.map_err(|error| self.unresolved(error))?;
        if !output.status.success() {
            return Err(self.failed(
                String::from_utf8_lossy(&output.stderr)
                    .lines()
                    .map(str::to_owned)
                    .collect(),
            ));
        }
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }

    /// Runs the program with arguments that make it print an [`ANSWER`] in JSON.
    /// Its stderr passes through, since installing may take a while.
    pub(crate) fn ask<T: DeserializeOwned>(&self, args: &[OsString]) -> Result<(T, Asked), Error> {
        let mut command = self.with(args);
        let child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn();
        let mut asked = Asked(child.map_err(|error| self.unresolved(error))?);
        let stderr = asked.0.stderr.take();
        let relay = thread::Builder::new()
            .spawn(move || relay_stderr(stderr))
            .map_err(|error| self.unresolved(error))?;
        let mut stdout = lines_of(asked.0.stdout.take());
        let Some(answer) = stdout.find_map(|line| Some(line.split_once(ANSWER)?.1.to_owned()))
        else {
            drop(asked);
            return Err(self.failed(relay.join().unwrap_or_default()));
        };
        let answer = serde_json::from_str(&answer).map_err(|error| self.unresolved(error))?;
        Ok((answer, asked))
    }

    pub(crate) fn unresolved(&self, reason: impl ToString) -> Error {
        Error::Unresolved {
            program: self.stem(),
            reason: reason.to_string(),
        }
    }

    fn failed(&self, mut said: Vec<String>) -> Error {
        said.retain(|line| !line.trim().is_empty() && !line.starts_with("npm warn"));
        said.truncate(QUOTED_STDERR_LINES);
        let said: Vec<&str> = said.iter().map(|line| line.trim()).collect();
        self.unresolved(if said.is_empty() {
            "it failed without a word".to_owned()
        } else {
            said.join(" / ")
        })
    }
}

impl Drop for Asked {
    fn drop(&mut self) {
        // Waiting closes its stdin first. It fails only if the process was collected already.
        let _ = self.0.wait();
    }
}

/// Passes each line on to our own stderr, and returns them all.
fn relay_stderr(stderr: Option<ChildStderr>) -> Vec<String> {
    let mut said = Vec::new();
    for line in lines_of(stderr) {
        let _ = writeln!(io::stderr(), "{line}");
        said.push(line);
    }
    said
}

fn lines_of(pipe: Option<impl Read>) -> impl Iterator<Item = String> {
    pipe.into_iter()
        .flat_map(|pipe| BufReader::new(pipe).split(b'\n').map_while(Result::ok))
        .map(|line| String::from_utf8_lossy(&line).into_owned())
}
