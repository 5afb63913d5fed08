//! A session, in plain parts.

use std::{
    ffi::OsStr,
    sync::{Arc, mpsc},
};

use mcp_receipt_host::{
    Action, Error, Forward, Message, Refused, Session, Side, format::drift::Finding,
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    callback::Callback,
    options::Options,
    parse::{parse, spawn},
};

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
    /// Each with its log's origin and its `seq`.
    pub receipts: Vec<(String, u64)>,
    /// `invalid`, `denied`, `unapproved` or `unrecorded`.
    pub refused: Option<&'static str>,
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
            receipts: action
                .receipts
                .into_iter()
                .map(|own| (own.origin, own.seq))
                .collect(),
            refused: action.refused.map(|cause| match cause {
                Refused::Denied => "denied",
                Refused::Unapproved => "unapproved",
                Refused::Unrecorded => "unrecorded",
                _ => "invalid",
            }),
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

impl Recorder {
    /// Starts the session that the JSON object `options` describes.
    pub fn start(options: &str, callback: &Callback) -> Result<Self, Error> {
        let findings = Arc::<Mutex<Vec<Finding>>>::default();
        let found = Arc::clone(&findings);
        let config = parse::<Options>(options)?.into_config(callback)?;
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
