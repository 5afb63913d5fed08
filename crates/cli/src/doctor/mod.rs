//! Tries one configured server as its host would start it, and says what is wrong and what to do.

mod blocking;
mod start;

use std::{env, ffi::OsString};

pub(crate) use blocking::Logs;
use serde::Serialize;
use start::Started;

use crate::configs::{HOME_VARIABLES, Host, Launch, NETWORK_VARIABLES, Trial};

/// A shorter name turns up in any text.
const MIN_TELLING_NAME_BYTES: usize = 4;
const QUOTED_LINES: usize = 5;
const OUR_PREFIX: &str = "mcp-receipt: ";

/// Programs rely on these fields. The texts are untrusted.
#[derive(Default, Serialize)]
pub(crate) struct Diagnosis {
    pub(crate) server: String,
    pub(crate) wrapped: bool,
    /// How long it took to answer; none if it didn't, or was not started.
    pub(crate) seconds: Option<f64>,
    pub(crate) problems: Vec<String>,
    pub(crate) notes: Vec<String>,
}

/// With `starts_strangers`, a server that came with a project is started too.
pub(crate) fn diagnose(trial: &Trial, logs: &Logs, starts_strangers: bool) -> Diagnosis {
    let mut diagnosis = Diagnosis {
        server: trial.label.clone(),
        wrapped: trial.flags.is_some(),
        ..Diagnosis::default()
    };
    let launch = match &trial.launch {
        Ok(launch) => launch,
        Err(why) => return diagnosis.not_started(why),
    };
    diagnosis.problems.extend(another_home(trial, launch));
    if !launch.gaps.unset.is_empty() {
        // What it said without them could become its baseline.
        diagnosis.problems.extend(unset_variables(launch));
        return diagnosis;
    }
    if let Some(unknown) = launch.gaps.unknown.first() {
        return diagnosis.not_started(&format!(
            "only {} can fill in ${{{unknown}}}",
            trial.host.name
        ));
    }
    if let Some(missing) = missing_file(trial, launch) {
        return diagnosis.with_problem(missing);
    }
    if trial.is_a_strangers && !starts_strangers {
        return diagnosis.not_started(
            "it came with this project, or was edited since `install`; if you trust it, name its file with --config",
        );
    }
    if let Some(objection) = logs.objection(trial, launch) {
        return diagnosis.with_problem(objection);
    }
    match start::greet(launch) {
        Ok(started) => diagnosis.weigh(&started, trial, launch),
        Err(error) => diagnosis.with_problem(format!("it can't be started: {error}")),
    }
}

impl Diagnosis {
    fn not_started(mut self, why: &str) -> Self {
        self.notes.push(format!("not started: {why}"));
        self
    }

    fn with_problem(mut self, problem: String) -> Self {
        self.problems.push(problem);
        self
    }

    fn weigh(mut self, started: &Started, trial: &Trial, launch: &Launch) -> Self {
        let stderr = Vec::from_iter(
            started
                .stderr
                .lines()
                .filter(|line| !line.trim().is_empty()),
        );
        match &started.answer {
            Ok(took) => {
                self.seconds = Some(took.as_secs_f64());
                if *took > launch.limit {
                    self.problems.push(too_slow(trial, launch));
                }
                let ours = stderr
                    .iter()
                    .filter_map(|line| line.strip_prefix(OUR_PREFIX));
                self.notes.extend(ours.map(str::to_owned));
            }
            Err(failure)
                if trial.is_unwrapped_remote() && failure.contains("mcp-receipt login") =>
            {
                self.notes.push("it wants a login, which its host may have; once it is wrapped, run `mcp-receipt login`".to_owned());
            }
            Err(failure) => self.explain(failure, &stderr, trial, launch),
        }
        self
    }

    fn explain(&mut self, failure: &str, stderr: &[&str], trial: &Trial, launch: &Launch) {
        self.problems.push(failure.to_owned());
        let said = format!("{failure}\n{}", stderr.join("\n"));
        let withheld = withheld_variables(launch).into_iter();
        let (wanted, others): (Vec<_>, _) = withheld.partition(|name| mentions(&said, name));
        self.problems
            .extend(wanted.iter().map(|name| wanted_variable(trial.host, name)));

        let (earlier, last) = stderr.split_at(stderr.len().saturating_sub(QUOTED_LINES));
        let ours = earlier.iter().filter(|line| line.starts_with(OUR_PREFIX));
        let is_news = |line: &&&str| !failure.contains(line.trim_start_matches(OUR_PREFIX));
        let quoted = ours.chain(last).filter(is_news);
        self.notes
            .extend(quoted.map(|line| format!("stderr: {line}")));
        self.notes.extend(network_hint(trial.host, others));
    }
}

impl Trial {
    fn is_unwrapped_remote(&self) -> bool {
        self.flags.is_none() && self.command.is_empty()
    }
}

fn unset_variables(launch: &Launch) -> impl Iterator<Item = String> {
    let unset = launch.gaps.unset.iter();
    unset.map(|name| {
        format!("its entry refers to {name}, which is not set here; set it where the host starts")
    })
}

/// Whether its receipts go elsewhere than this shell's commands look.
fn another_home(trial: &Trial, launch: &Launch) -> Option<String> {
    let flags = trial.flags.as_ref()?;
    if flags.value("--home").is_some() {
        return None;
    }
    let differs =
        |name: &&str| env::var_os(name).as_ref() != launch.environment.get(&OsString::from(name));
    let name = HOME_VARIABLES.into_iter().find(differs)?;
    Some(format!(
        "it doesn't get your {name}, so its receipts go to another log than this shell reads; give `wrap` --home, as `install` does"
    ))
}

fn missing_file(trial: &Trial, launch: &Launch) -> Option<String> {
    if let Some(file) = launch.gaps.unreadable.first() {
        return Some(format!(
            "its entry refers to {file}, which can't be read; mend that path"
        ));
    }
    if !launch.folder.is_dir() {
        return Some(format!(
            "its folder {} is missing; mend the entry's `cwd`",
            launch.folder.display()
        ));
    }
    let is_missing = |program: &&String| start::find(program, launch).is_err();
    if let Some(program) = trial.command.first().filter(is_missing) {
        return Some(format!(
            "`{program}` is missing, or is not on the PATH that it gets; install it, or give its full path"
        ));
    }
    let wrapper = launch.words.first().filter(is_missing)?;
    Some(format!(
        "`{wrapper}` is missing; run `mcp-receipt install` again"
    ))
}

fn too_slow(trial: &Trial, launch: &Launch) -> String {
    let remedy = match &launch.limit_setting {
        Some(setting) => format!("raise {setting}"),
        None => "`install --on-drift hold` starts a package without its launcher".to_owned(),
    };
    format!(
        "that is slower than the {} s that {} allows; a first start may have had to install it, so try again, or else {remedy}",
        launch.limit.as_secs_f64(),
        trial.host.name
    )
}

/// The names of this shell's variables that the server didn't get.
fn withheld_variables(launch: &Launch) -> Vec<String> {
    let mut names = Vec::from_iter(env::vars_os().filter_map(|(name, _)| name.into_string().ok()));
    names.retain(|name| !launch.environment.contains_key(&OsString::from(name)));
    names.sort();
    names
}

fn mentions(text: &str, variable: &str) -> bool {
    let mut words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    variable.len() >= MIN_TELLING_NAME_BYTES && words.any(|word| word == variable)
}

fn wanted_variable(host: &Host, name: &str) -> String {
    format!(
        "{} withholds {name}, which is set here; if the server needs it, {}",
        host.name,
        host.how_to_pass(name)
    )
}

/// Only a guess, since the server has not asked for them.
fn network_hint(host: &Host, mut withheld: Vec<String>) -> Option<String> {
    withheld.retain(|name| NETWORK_VARIABLES.contains(&name.as_str()));
    Some(format!(
        "{} withholds {}; if the server failed to connect, pass those on: for example, {}",
        host.name,
        withheld.join(", "),
        host.how_to_pass(withheld.first()?)
    ))
}
