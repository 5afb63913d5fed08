//! Tells the user what a confined server didn't get, once, and which flag would allow it.

use std::collections::HashSet;

use mcp_receipt_core::body::{Act, Observation};
use mcp_receipt_grant::{Policy, Term};
use mcp_receipt_sandbox::{Attempt, Remedy};
use mcp_receipt_text::{shell_word, visible};
use parking_lot::Mutex;

use super::{
    options::{RefusalListener, Sandbox, SessionOptions},
    settings::{Settings, is_implied},
};

const MAX_LINES: usize = 50;
const MAX_SHOWN_CHARS: usize = 300;

pub(super) struct Refusals {
    listener: RefusalListener,
    server: String,
    said: Mutex<HashSet<String>>,
}

impl Refusals {
    /// None unless the server is confined, and someone listens.
    pub(super) fn of(server: &str, options: &SessionOptions) -> Option<Self> {
        let Some(Sandbox::Confine) = options.sandbox else {
            return None;
        };
        Some(Self {
            listener: options.on_refusal.clone()?,
            server: server.to_owned(),
            said: Mutex::default(),
        })
    }

    pub(super) fn tell_of_variables(&self, settings: &Settings, grant: Option<&Policy>) {
        let reach = grant.map(|grant| grant.reach(|_| None)).unwrap_or_default();
        let is_missed = |name: &&String| {
            settings.are_chosen || is_implied(name, &reach.programs, !reach.hosts.is_empty())
        };
        let withheld = Vec::from_iter(
            settings
                .needed
                .iter()
                .chain(settings.others.iter().filter(is_missed))
                .filter(|name| !reach.variables.contains(*name)),
        );
        let what = match withheld.len() {
            0 => return,
            1 => "a variable that it may need".to_owned(),
            count => format!("{count} variables that it may need"),
        };
        let flags = Vec::from_iter(withheld.iter().map(|name| flag("--env", name)));
        self.say(format!("withheld {what}; {}", advice(&flags.join(" "))));
    }

    pub(super) fn tell_of(&self, attempt: &Attempt) {
        if attempt.seen.refused && !attempt.is_optional {
            self.say(format!(
                "was not allowed to {}; {}",
                deed(&attempt.seen),
                remedy(attempt)
            ));
        }
    }

    fn say(&self, sentence: String) {
        let mut said = self.said.lock();
        if said.len() > MAX_LINES || !said.insert(sentence.clone()) {
            return;
        }
        let sentence = if said.len() > MAX_LINES {
            "more was refused, which `mcp-receipt show` lists"
        } else {
            &sentence
        };
        drop(said);
        (self.listener)(&visible(&format!("{}: {sentence}", self.server)));
    }
}

/// The term that would allow an attempt, if there is one. A secret's name is no path, so it has none.
pub(crate) fn term_to_allow(seen: &Observation) -> Option<Term> {
    let target = &seen.target;
    let is_temporary = seen.act == Act::Start && target.contains("/.../");
    if seen.secret || is_temporary || target.starts_with(['(', '*']) || target.starts_with("unix:")
    {
        return None;
    }
    term_of(seen.act, target.clone())
}

fn term_of(act: Act, target: String) -> Option<Term> {
    Some(match act {
        Act::Read => Term::Read(target),
        Act::Write | Act::Rename | Act::Remove => Term::Write(target),
        Act::Start => Term::Program(target),
        Act::Contact | Act::Lookup => Term::Host(target),
        Act::Variable => Term::Variable(target),
        _ => return None,
    })
}

fn deed(seen: &Observation) -> String {
    let verb = match seen.act {
        Act::Read => "read",
        Act::Write | Act::Rename | Act::Remove => "change",
        Act::Start => "start",
        Act::Contact => "contact",
        Act::Lookup => "look up",
        Act::Listen => "listen on",
        _ => "use",
    };
    let sort = if seen.secret { "the secret " } else { "" };
    format!("{verb} {sort}{}", shortened(&seen.target))
}

fn remedy(attempt: &Attempt) -> String {
    let term = match &attempt.remedy {
        Remedy::Target => term_to_allow(&attempt.seen),
        Remedy::Path(path) => term_of(attempt.seen.act, path.to_string_lossy().into_owned()),
        Remedy::UsersFolder => Some(Term::Write("~".to_owned())),
        Remedy::None => None,
    };
    match term {
        Some(Term::Read(folder)) => advice(&flag("--read", &folder)),
        Some(Term::Write(folder)) => advice(&flag("--write", &folder)),
        Some(Term::Program(name)) => advice(&flag("--run", &name)),
        Some(Term::Host(host)) => advice(&flag("--host", &host)),
        _ => "no grant allows that".to_owned(),
    }
}

fn advice(flags: &str) -> String {
    format!("to allow that, issue its grant with {flags}")
}

fn flag(name: &str, value: &str) -> String {
    let joint = if value.starts_with('-') { '=' } else { ' ' };
    format!("{name}{joint}{}", shell_word(&shortened(value)))
}

fn shortened(text: &str) -> String {
    match text.char_indices().nth(MAX_SHOWN_CHARS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}
