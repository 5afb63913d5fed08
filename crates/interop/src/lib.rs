//! What the Python and Node bindings share, with JSON for options and results.
//! It is built together with them, and is no promise to anyone else.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
    thread,
};

use mcp_receipt_host::{
    Action, Config, Error, Forward, Home, Message, Progress, Session, Side, SyncMode,
    VerifyOptions,
    format::{Hash, Period, drift::Finding},
};
use mcp_receipt_text::{report_json, saved};
use parking_lot::Mutex;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

const ROWS_A_BATCH: usize = 256;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    command: Vec<String>,
    cwd: Option<PathBuf>,
    env: Option<BTreeMap<String, String>>,
    code: Vec<PathBuf>,
    exclude: Vec<String>,
    digest: Option<Hash>,
    name: Option<String>,
    home: Option<PathBuf>,
    log: Option<PathBuf>,
    grant: Option<PathBuf>,
    token: Option<String>,
    #[serde(alias = "blockDrift")]
    block_drift: bool,
    #[serde(alias = "keepPayloads")]
    keep_payloads: bool,
    unsynced: bool,
    principal: Option<String>,
    reencoded: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Questions {
    home: Option<PathBuf>,
    signers: Option<Vec<String>>,
    checkpoints: Vec<PathBuf>,
    witnesses: Vec<String>,
    expect: Vec<Hash>,
    since: Option<u64>,
    until: Option<u64>,
    #[serde(alias = "everySignature")]
    every_signature: bool,
}

/// A message with its principal and its trace.
pub type Labelled = (Vec<u8>, Option<String>, Option<String>);

/// An [`Action`](crate::Action) in plain parts.
pub struct Verdict {
    /// `unchanged`, `replaced` or `nothing`.
    pub forward: &'static str,
    pub replacement: Option<Vec<u8>>,
    pub reply: Option<Vec<u8>>,
    pub complaint: Option<String>,
}

pub struct Recorder {
    pub session: Arc<Session>,
    /// A garbage collector must not wait for a sync, so a thread holds the session until this is dropped.
    _alive: mpsc::Sender<()>,
    findings: Arc<Mutex<Vec<Finding>>>,
}

impl Recorder {
    pub fn start(options: &str) -> Result<Self, Error> {
        let options: Options = parse(options)?;
        let (findings, mut config) = (
            Arc::<Mutex<Vec<Finding>>>::default(),
            Config::command(options.command),
        );
        (config.digest, config.home, config.log) = (options.digest, options.home, options.log);
        config.sync = if options.unsynced {
            SyncMode::Never
        } else {
            SyncMode::Always
        };
        let (identity, session) = (&mut config.identity, &mut config.session);
        (identity.code, identity.exclude, identity.folder) =
            (options.code, options.exclude, options.cwd);
        identity.environment = options.env.map(|all| {
            all.into_iter()
                .map(|(name, value)| (name.into(), value.into()))
                .collect()
        });
        (session.name, session.principal, session.reencoded) =
            (options.name, options.principal, options.reencoded);
        (session.block, session.keep_payloads) = (options.block_drift, options.keep_payloads);
        config = match (options.grant, options.token) {
            (Some(_), Some(_)) => {
                return Err(Error::Request("give either `grant` or `token`".to_owned()));
            }
            (Some(file), None) => config.grant(file),
            (None, Some(token)) => config.token(token),
            (None, None) => config,
        };
        let found = Arc::clone(&findings);
        let session = Arc::new(
            config
                .on_drift(move |finding| found.lock().push(finding.clone()))
                .start()?,
        );
        let ((alive, dropped), held) = (mpsc::channel(), Arc::clone(&session));
        let hold = move || drop((dropped.recv(), held));
        thread::Builder::new()
            .name("receipt-holder".into())
            .spawn(hold)
            .map_err(Error::no_thread)?;
        Ok(Self {
            session,
            _alive: alive,
            findings,
        })
    }

    /// `command`, `args`, `cwd` and `env`.
    pub fn launch(&self) -> Result<String, Error> {
        let command = self.session.command()?;
        let text = |word: &OsStr| {
            let not_text =
                || Error::Request("the server's command or environment is not Unicode".to_owned());
            word.to_str().map(str::to_owned).ok_or_else(not_text)
        };
        let set = command
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?)));
        Ok(json!({
            "command": text(command.get_program())?,
            "args": command.get_args().map(text).collect::<Result<Value, _>>()?,
            "cwd": command.get_current_dir().map(|folder| text(folder.as_os_str())).transpose()?,
            "env": set.map(|(name, value)| Ok((text(name)?, text(value)?))).collect::<Result<Value, Error>>()?,
        })
        .to_string())
    }

    /// A request to send first, or else verdicts on the first messages; without `may_ask`, on all.
    pub fn advance(
        &self,
        from: &str,
        messages: &[Labelled],
        may_ask: bool,
    ) -> Result<(Option<Vec<u8>>, Vec<Verdict>), Error> {
        let from: Side = parse(&json!(from).to_string())?;
        let mut messages = messages.iter().map(|(bytes, principal, trace)| {
            Message::from(bytes)
                .principal(principal.as_deref())
                .trace(trace.as_deref())
        });
        let actions = match may_ask.then(|| self.session.advance(from, messages.by_ref())) {
            Some(Progress::Ask(request)) => return Ok((Some(request), Vec::new())),
            Some(Progress::Done(actions)) => actions,
            None => messages
                .map(|message| self.session.record(from, message))
                .collect(),
        };
        let verdict = |crate::Action {
                           forward,
                           reply,
                           complaint,
                           ..
                       }| {
            let (forward, replacement) = match forward {
                Forward::Unchanged => ("unchanged", None),
                Forward::Replaced(message) => ("replaced", Some(message)),
                Forward::Nothing | Forward::Stray => ("nothing", None),
            };
            Verdict {
                forward,
                replacement,
                reply,
                complaint,
            }
        };
        Ok((None, actions.into_iter().map(verdict).collect()))
    }

    /// The unapproved changes that were met since this was last asked, as an array.
    pub fn take_findings(&self) -> String {
        json!(std::mem::take(&mut *self.findings.lock())).to_string()
    }
}

/// The object of `verify --json`.
pub fn verify(file: Option<PathBuf>, questions: &str) -> Result<String, Error> {
    let (home, file, options) = parse::<Questions>(questions)?.about(file)?;
    Ok(report_json(&file, &home.verify(&file, &options, |_| {})?).to_string())
}

/// The rows of `show --json`, read ahead by a thread of their own.
pub struct Entries(Mutex<mpsc::Receiver<Result<String, Error>>>);

impl Entries {
    pub fn open(file: Option<PathBuf>, questions: &str) -> Result<Self, Error> {
        let ((home, file, options), (sender, batches)) = (
            parse::<Questions>(questions)?.about(file)?,
            mpsc::sync_channel(1),
        );
        let read = move || {
            if let Err(error) = read(&home, &file, &options, |batch| {
                sender.send(Ok(batch)).is_ok()
            }) {
                // Nobody may be listening any more.
                let _ = sender.send(Err(error));
            }
        };
        thread::Builder::new()
            .name("receipt-entries".into())
            .spawn(read)
            .map_err(Error::no_thread)?;
        Ok(Self(Mutex::new(batches)))
    }

    /// The next array of rows; none at the end. Damage is an error, after the rows before it.
    pub fn next_batch(&self) -> Result<Option<String>, Error> {
        self.0.lock().recv().ok().transpose()
    }
}

fn read(
    home: &Home,
    file: &Path,
    options: &VerifyOptions,
    send: impl Fn(String) -> bool,
) -> Result<(), Error> {
    let (evidence, mut rows) = (home.examine(file, options)?, Vec::new());
    let flush = |rows: &mut Vec<String>| {
        let is_heard = send(format!("[{}]", std::mem::take(rows).join(",")));
        is_heard
            .then_some(())
            .ok_or_else(|| Error::file(file, "nobody reads on"))
    };
    evidence.walk(|exhibit| {
        rows.push(serde_json::to_string(&exhibit.row).map_err(|error| Error::file(file, error))?);
        if rows.len() < ROWS_A_BATCH {
            Ok(())
        } else {
            flush(&mut rows)
        }
    })?;
    flush(&mut rows)?;
    let problem = evidence.report().problem.clone();
    problem.map_or(Ok(()), |problem| {
        Err(Error::Damaged {
            log: file.to_owned(),
            problem,
        })
    })
}

impl Questions {
    fn about(self, file: Option<PathBuf>) -> Result<(Home, PathBuf, VerifyOptions), Error> {
        if self.signers.as_ref().is_some_and(Vec::is_empty) {
            return Err(Error::Request(
                "`signers` is empty; name a key, or leave it out to trust the home's".to_owned(),
            ));
        }
        let home = Home::at_or_from_env(self.home)?;
        let options = VerifyOptions {
            signers: saved::keys_or_files(&self.signers.unwrap_or_default())?,
            witnesses: saved::keys_or_files(&self.witnesses)?,
            checkpoints: self
                .checkpoints
                .iter()
                .map(|file| saved::checkpoint(file))
                .collect::<Result<_, _>>()?,
            every_signature: self.every_signature,
            period: Period {
                since: self.since,
                until: self.until,
            },
            expected: self.expect,
        };
        let file = file.unwrap_or_else(|| home.default_log());
        Ok((home, file, options))
    }
}

fn parse<T: DeserializeOwned>(json: &str) -> Result<T, Error> {
    // By way of a value, so that the error has no place in text that the caller never saw.
    let parsed = serde_json::from_str::<Value>(json).and_then(serde_json::from_value);
    parsed.map_err(|error| Error::Request(format!("an option is wrong: {error}")))
}
