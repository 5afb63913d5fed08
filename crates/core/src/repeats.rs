//! Tells news from repeats. A server says the same at each start, and a bundle can do without that.
//! "News" in `spec/evidence.md` is the normative text. Checkpoints state what it finds, so it can't change.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    Hash, Value,
    body::{Body, Close, Observation, Release, Session, Surface, Update, Variance},
    entry::Entry,
};

const MAX_SESSIONS: usize = 256;
/// Of one server.
const MAX_PRINTS: usize = 1024;

/// What a session ran, and under which protection.
const TERMS: [&str; 4] = ["server", "blocking", "grant", "sandbox"];
const ATTEMPT: [&str; 3] = ["act", "target", "secret"];

/// What the context entries so far have said.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Memory {
    /// By the digest of the name.
    servers: BTreeMap<Hash, Arc<Said>>,
    sessions: BTreeMap<u64, Followed>,
    /// All that was said up to this entry is news once more.
    unsettled_at: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Said {
    /// Those of the latest session.
    terms: Hash,
    /// Each with the entry at which it was last news; 0 if that was its first time.
    prints: BTreeMap<Hash, u64>,
    unsettled_at: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Followed {
    name: Hash,
    /// Of its code, and all its pages so far.
    print: Hash,
    has_news: bool,
    active_at: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Familiarity {
    Unknown,
    Unsettled,
    Repeat,
}

impl Memory {
    /// Takes in the next context entry.
    pub(crate) fn is_repeat(&mut self, entry: &Entry<'_>) -> bool {
        let Entry { seq, body, .. } = *entry;
        let session = || body.get("session")?.uint();
        match entry.kind {
            Session::KIND => return self.start(seq, body) == Some(true),
            Observation::KIND => return self.attempt(seq, body) == Some(true),
            Close::KIND => return session().is_some_and(|session| self.close(session)),
            Surface::KIND => match self.page(seq, body) {
                Some(is_repeat) => return is_repeat,
                None => self.unsettled_at = seq,
            },
            Update::KIND => self.update(seq, session()),
            Release::KIND if body.get("step").is_some_and(|step| step.is("staged")) => {}
            Release::KIND | Variance::KIND => self.unsettled_at = seq,
            _ => {}
        }
        false
    }

    fn start(&mut self, seq: u64, body: Value<'_>) -> Option<bool> {
        let name = Hash::of(body.get("name")?.text()?.as_bytes());
        let followed = Followed {
            name,
            print: body.get("server")?.hash()?,
            has_news: false,
            active_at: seq,
        };
        self.follow(seq, followed);
        let familiarity = self.meet(name, Hash::of(body.encoded()), seq);
        let terms = print_of(body, &TERMS);
        let has_same_terms = self.servers.get(&name)?.terms == terms;
        if !has_same_terms {
            self.said_by(name).terms = terms;
        }
        Some(has_same_terms && familiarity == Familiarity::Repeat)
    }

    fn follow(&mut self, seq: u64, session: Followed) {
        self.sessions.insert(seq, session);
        if self.sessions.len() > MAX_SESSIONS {
            let idlest = self.sessions.iter().min_by_key(|(_, own)| own.active_at);
            if let Some((&idlest, _)) = idlest {
                self.sessions.remove(&idlest);
            }
        }
    }

    fn close(&mut self, session: u64) -> bool {
        self.sessions.remove(&session);
        true
    }

    fn attempt(&mut self, seq: u64, body: Value<'_>) -> Option<bool> {
        let session = self.sessions.get_mut(&body.get("session")?.uint()?)?;
        session.active_at = seq;
        let name = session.name;
        Some(self.meet(name, print_of(body, &ATTEMPT), seq) == Familiarity::Repeat)
    }

    /// None if its session is not followed.
    fn page(&mut self, seq: u64, body: Value<'_>) -> Option<bool> {
        let (number, [before, after]) = body.split_at("session")?;
        let number = number.uint()?;
        let mut session = *self.sessions.get(&number)?;
        session.print = Hash::of_parts(&[&session.print.0, before, after]);
        session.active_at = seq;
        let familiarity = self.meet(session.name, session.print, seq);
        // What a known listing lacks may be missed only after this one.
        if familiarity == Familiarity::Unknown {
            self.said_by(session.name).unsettled_at = seq;
        }
        session.has_news |= familiarity != Familiarity::Repeat;
        self.sessions.insert(number, session);
        Some(!session.has_news)
    }

    fn update(&mut self, seq: u64, session: Option<u64>) {
        let Some(session) = session.and_then(|session| self.sessions.get_mut(&session)) else {
            self.unsettled_at = seq;
            return;
        };
        // Its later pages are other code's, and so like nobody else's.
        session.print = Hash::of_parts(&[&session.print.0, &seq.to_be_bytes()]);
        let name = session.name;
        self.said_by(name).unsettled_at = seq;
    }

    fn meet(&mut self, name: Hash, print: Hash, seq: u64) -> Familiarity {
        let known = self.servers.get(&name).and_then(|said| {
            let unsettled_at = said.unsettled_at.max(self.unsettled_at);
            Some(*said.prints.get(&print)? > unsettled_at)
        });
        let (familiarity, news_at) = match known {
            Some(true) => return Familiarity::Repeat,
            Some(false) => (Familiarity::Unsettled, seq),
            None => (Familiarity::Unknown, 0),
        };
        let prints = &mut self.said_by(name).prints;
        if familiarity == Familiarity::Unknown && prints.len() == MAX_PRINTS {
            prints.clear();
        }
        prints.insert(print, news_at);
        familiarity
    }

    fn said_by(&mut self, name: Hash) -> &mut Said {
        Arc::make_mut(self.servers.entry(name).or_default())
    }
}

/// The digest of these fields' values, with `null` for one that is absent.
fn print_of<const N: usize>(body: Value<'_>, fields: &[&str; N]) -> Hash {
    const NULL: &[u8] = &[0xf6];
    let mut values = [NULL; N];
    for (key, value) in body.fields() {
        if let Some(at) = fields.iter().position(|own| own.as_bytes() == key) {
            values[at] = value.encoded();
        }
    }
    Hash::of_parts(&values)
}
