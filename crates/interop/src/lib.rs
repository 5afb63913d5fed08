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
    Action, Config, Error, Forward, Home, Message, Session, Side, SyncMode, VerifyOptions,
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
    #[serde(alias = "holdDrift")]
    hold_drift: bool,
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

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Clearing {
    home: Option<PathBuf>,
    log: Option<PathBuf>,
    principal: Option<String>,
    by: String,
    reason: Option<String>,
}

/// A message, and what its receipt is to say of it.
pub struct Labelled {
    /// The JSON.
    pub bytes: Vec<u8>,
    /// Whom it is sent for.
    pub principal: Option<String>,
    /// The trace that it belongs to.
    pub trace: Option<String>,
}

/// An [`Action`] in plain parts.
pub struct Verdict {
    /// `unchanged`, `replaced` or `nothing`.
    pub forward: &'static str,
    /// What goes on, if it is replaced.
    pub replacement: Option<Vec<u8>>,
    /// What the sender gets back.
    pub reply: Option<Vec<u8>>,
    /// Why something was held back.
    pub complaint: Option<String>,
}

impl From<Action> for Verdict {
    fn from(action: Action) -> Self {
        let (forward, replacement) = match action.forward {
            Forward::Unchanged => ("unchanged", None),
            Forward::Replaced(message) => ("replaced", Some(message)),
            Forward::Nothing | Forward::Stray => ("nothing", None),
        };
        Self {
            forward,
            replacement,
            reply: action.reply,
            complaint: action.complaint,
        }
    }
}

/// A session whose findings wait until they are fetched.
pub struct Recorder {
    /// The session itself.
    pub session: Arc<Session>,
    /// A garbage collector must not wait for a sync, so a thread holds the session until this is dropped.
    _alive: mpsc::Sender<()>,
    findings: Arc<Mutex<Vec<Finding>>>,
}

impl Options {
    fn into_config(self) -> Result<Config, Error> {
        let mut config = match (self.digest, self.command.is_empty(), &self.name) {
            (None, false, _) => Config::command(self.command),
            (Some(digest), true, Some(name)) => Config::asserted(name, digest),
            (Some(_), true, None) => {
                return Err(wrong("a server that is no local command needs a name"));
            }
            _ => return Err(wrong("give either the server's command or its digest")),
        };
        if self.cwd.is_some() || self.env.is_some() {
            let folder = self.cwd.unwrap_or_else(|| ".".into());
            config = match self.env {
                Some(variables) => config.running_in(folder, variables),
                None => config.running_in(folder, std::env::vars_os()),
            };
        }
        config = match (self.grant, self.token) {
            (Some(_), Some(_)) => return Err(wrong("give either `grant` or `token`")),
            (Some(file), None) => config.grant(file),
            (None, Some(token)) => config.token(token),
            (None, None) => config,
        };
        config = self.code.into_iter().fold(config, Config::code);
        config = self.exclude.into_iter().fold(config, Config::exclude);
        config = self.name.into_iter().fold(config, Config::name);
        config = self.principal.into_iter().fold(config, Config::principal);
        config = self.home.into_iter().fold(config, Config::home);
        config = self.log.into_iter().fold(config, Config::log);
        if self.block_drift {
            config = config.block_drift();
        }
        if self.hold_drift {
            config = config.hold_drift();
        }
        if self.keep_payloads {
            config = config.keep_payloads();
        }
        if self.reencoded {
            config = config.reencoded();
        }
        Ok(config.sync(if self.unsynced {
            SyncMode::Never
        } else {
            SyncMode::Always
        }))
    }
}

impl Recorder {
    /// Starts the session that the JSON object `options` describes.
    pub fn start(options: &str) -> Result<Self, Error> {
        let findings = Arc::<Mutex<Vec<Finding>>>::default();
        let found = Arc::clone(&findings);
        let config = parse::<Options>(options)?.into_config()?;
        let session = Arc::new(
            config
                .on_drift(move |finding| found.lock().push(finding.clone()))
                .start()?,
        );
        let (alive, dropped) = mpsc::channel();
        let held = Arc::clone(&session);
        spawn("receipt-holder", move || drop((dropped.recv(), held)))?;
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

    /// As [`Session::relay`]. With no `ask`, a call that needs a list is refused.
    pub fn relay(
        &self,
        from: Side,
        messages: &[Labelled],
        ask: Option<impl FnMut(Vec<u8>) -> bool>,
        mut act: impl FnMut(Verdict),
    ) {
        let messages = Vec::from_iter(messages.iter().map(|message| {
            Message::from(&message.bytes)
                .principal(message.principal.as_deref())
                .trace(message.trace.as_deref())
        }));
        match ask {
            Some(ask) => self
                .session
                .relay(from, &messages, ask, |_, action| act(action.into())),
            None => {
                for message in messages {
                    act(self.session.record(from, message).into());
                }
            }
        }
    }

    /// The unapproved changes that were met since this was last asked, as an array.
    pub fn take_findings(&self) -> String {
        json!(std::mem::take(&mut *self.findings.lock())).to_string()
    }
}

/// `host` or `server`.
pub fn side(name: &str) -> Result<Side, Error> {
    parse(&json!(name).to_string())
}

/// The object of `verify --json`.
pub fn verify(file: Option<PathBuf>, questions: &str) -> Result<String, Error> {
    let (home, file, options) = parse::<Questions>(questions)?.about(file)?;
    Ok(report_json(&file, &home.verify(&file, &options, |_| {})?).to_string())
}

/// As `taint clear`. Returns the array of what it cleared.
pub fn clear_taint(options: &str) -> Result<String, Error> {
    let clearing: Clearing = parse(options)?;
    let home = home_at(clearing.home)?;
    let path = clearing.log.unwrap_or_else(|| home.default_log());
    // A mistyped path must not look like a log that is clean.
    if !path.exists() {
        return Err(wrong(&format!("there is no log at {}", path.display())));
    }
    let cleared = home.open(&path, SyncMode::Always)?.clear_taint(
        clearing.principal.as_deref(),
        &clearing.by,
        clearing.reason.as_deref(),
    )?;
    Ok(json!(cleared).to_string())
}

/// The rows of `show --json`, read ahead by a thread of their own.
pub struct Entries(Mutex<mpsc::Receiver<Result<String, Error>>>);

impl Entries {
    /// Starts to read `file`, or else the default log.
    pub fn open(file: Option<PathBuf>, questions: &str) -> Result<Self, Error> {
        let (home, file, options) = parse::<Questions>(questions)?.about(file)?;
        let (sender, batches) = mpsc::sync_channel(1);
        spawn("receipt-entries", move || {
            if let Err(error) = read(&home, &file, &options, |batch| {
                sender.send(Ok(batch)).is_ok()
            }) {
                // Nobody may be listening any more.
                let _ = sender.send(Err(error));
            }
        })?;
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
    let evidence = home.examine(file, options)?;
    let unusable = |reason: String| Error::File {
        path: file.to_owned(),
        reason,
    };
    let flush = |rows: &mut Vec<String>| {
        let is_heard = send(format!("[{}]", std::mem::take(rows).join(",")));
        if is_heard {
            Ok(())
        } else {
            Err(unusable("nobody reads on".to_owned()))
        }
    };
    let mut rows = Vec::new();
    evidence.walk(|exhibit| {
        rows.push(
            serde_json::to_string(&exhibit.row).map_err(|error| unusable(error.to_string()))?,
        );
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
        let home = home_at(self.home)?;
        let mut options = VerifyOptions::default();
        options.signers = saved::keys_or_files(&self.signers.unwrap_or_default())?;
        options.witnesses = saved::keys_or_files(&self.witnesses)?;
        for file in &self.checkpoints {
            options.checkpoints.push(saved::checkpoint(file)?);
        }
        options.every_signature = self.every_signature;
        options.period = Period {
            since: self.since,
            until: self.until,
        };
        options.expected = self.expect;
        let file = file.unwrap_or_else(|| home.default_log());
        Ok((home, file, options))
    }
}

fn home_at(folder: Option<PathBuf>) -> Result<Home, Error> {
    folder.map_or_else(Home::from_env, |folder| Ok(Home::at(folder)))
}

fn parse<T: DeserializeOwned>(json: &str) -> Result<T, Error> {
    // By way of a value, so that the error has no place in text that the caller never saw.
    let parsed = serde_json::from_str::<Value>(json).and_then(serde_json::from_value);
    parsed.map_err(|error| Error::Request(format!("an option is wrong: {error}")))
}

fn wrong(why: &str) -> Error {
    Error::Request(why.to_owned())
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
    let started = thread::Builder::new().name(name.to_owned()).spawn(work);
    started
        .map(drop)
        .map_err(|error| Error::Request(format!("can't start a thread: {error}")))
}
