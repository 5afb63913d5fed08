//! An entry's body as a typed value. Each is read once, here, for all that follow the log.

use std::sync::Arc;

use serde::{Deserialize, de::DeserializeOwned};

use crate::{
    Checkpoint, Hash, Manifest, Value,
    body::{
        self, Approval, ApprovalOfCodes, Body, Close, Cosignature, Erasure, NarrowApproval,
        Observation, Recovery, Release, Revocation, Session, Shown, Spent, Surface, Taint,
        TaintClear, Update, Variance,
    },
    decoded::Decoded,
    entry::Entry,
    flaw::Flaw,
    legacy::{Closing, Inherited, Pending, Tasks},
    receipt::{Purpose, Receipt},
};

pub(crate) enum Record<'a> {
    Genesis {
        origin: &'a str,
    },
    Checkpoint(Checkpoint),
    Call(CallRecord<'a>),
    /// With the session and the tag of a task that it started.
    Result {
        is_lost: bool,
        task: Option<(u64, Hash)>,
    },
    Refusal,
    Notice {
        again: bool,
    },
    Session(Arc<Session>),
    Update(Update),
    Close(Close),
    /// With its digest, and the ecosystems of its parts if they are given.
    Manifest(Hash, Manifest, Vec<String>),
    /// A tool or the like, in canonical JSON.
    Definition(&'a str),
    /// With its session.
    Surface(u64, Arc<Page>),
    Observation(Box<Observation>),
    Approval(ApprovalOfCodes),
    Release(Box<Release>),
    Variance(Box<Variance>),
    Baseline(Box<Inherited>),
    Pending(Box<Pending>),
    Tasks(Tasks),
    Closing(Closing),
    Shown(Box<Shown>),
    Revocation(Revocation),
    Spent(Spent),
    /// None if it can't be read.
    Taint(Option<Box<Taint>>),
    TaintClear(Box<TaintClear>),
    Cosignature(Checkpoint),
    /// No verdict rests on it, or its kind is unknown.
    Other,
    Unreadable(Flaw),
}

/// Read in place, since most entries are calls.
pub(crate) struct CallRecord<'a> {
    pub(crate) session: u64,
    pub(crate) server: Hash,
    pub(crate) purpose: Purpose,
    body: Value<'a>,
    is_well_typed: bool,
}

/// A [`Surface`] without its session, and so the same at each start of a server.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Page {
    pub(crate) version: Option<String>,
    pub(crate) list: Option<String>,
    pub(crate) client: Option<Hash>,
    #[serde(rename = "page")]
    pub(crate) number: Option<u64>,
    pub(crate) last: bool,
    pub(crate) items: Vec<(String, Hash)>,
    pub(crate) lacks: Option<Vec<String>>,
    #[serde(rename = "empty_cursor")]
    pub(crate) has_empty_cursor: bool,
}

/// The bodies that a reader has met before.
#[derive(Default)]
pub(crate) struct Repeated {
    sessions: Decoded<Session>,
    pages: Decoded<Page>,
}

impl<'a> Record<'a> {
    pub(crate) fn read(entry: &Entry<'a>) -> Self {
        Self::read_with(entry, &mut Repeated::default())
    }

    pub(crate) fn read_with(entry: &Entry<'a>, repeated: &mut Repeated) -> Self {
        match Receipt::read(entry) {
            Ok(receipt) => Self::with(receipt, entry, repeated),
            Err(_) => Self::Unreadable(Flaw::Unreadable),
        }
    }

    /// `receipt` was read from `entry`.
    #[inline]
    pub(crate) fn with(
        receipt: Option<Receipt<'a>>,
        entry: &Entry<'a>,
        repeated: &mut Repeated,
    ) -> Self {
        let body = entry.body;
        match receipt {
            Some(Receipt::Call {
                session,
                server,
                purpose,
                is_well_typed,
            }) => Self::Call(CallRecord {
                session,
                server: Hash(*server),
                purpose,
                body,
                is_well_typed,
            }),
            Some(Receipt::Result {
                is_lost,
                starts_task,
            }) => Self::Result {
                is_lost,
                task: if starts_task {
                    started_task(body)
                } else {
                    None
                },
            },
            Some(Receipt::Refusal) => Self::Refusal,
            None => Self::rare(entry.kind, body, repeated),
        }
    }

    /// What is odd about it, whatever came before.
    pub(crate) fn flaw(&self) -> Option<Flaw> {
        match self {
            Self::Unreadable(flaw) => Some(*flaw),
            Self::Call(call) if !call.is_well_typed => Some(Flaw::Unreadable),
            Self::Taint(None) => Some(Flaw::Unreadable),
            Self::Notice { again: true } => Some(Flaw::AnsweredAgain),
            _ => None,
        }
    }

    fn rare(kind: &str, body: Value<'a>, repeated: &mut Repeated) -> Self {
        let record = match kind {
            body::GENESIS => Self::genesis(body),
            body::CHECKPOINT => Self::checkpoint(body),
            Session::KIND => repeated
                .sessions
                .get(body.encoded(), || body.decode())
                .map(Self::Session),
            Update::KIND => body.decode().map(Self::Update),
            Close::KIND => body.decode().map(Self::Close),
            body::Definition::KIND => Self::definition(body),
            Surface::KIND => Self::surface(body, &mut repeated.pages),
            Observation::KIND => body.decode().map(Self::Observation),
            Approval::KIND | NarrowApproval::KIND => {
                ApprovalOfCodes::decode(body).map(Self::Approval)
            }
            Release::KIND => body.decode().map(Self::Release),
            Variance::KIND => body.decode().map(Self::Variance),
            Inherited::KIND => Inherited::decode(body).map(Box::new).map(Self::Baseline),
            Pending::KIND => body.decode().map(Self::Pending),
            Shown::KIND => body.decode().map(Self::Shown),
            Revocation::KIND => body.decode().map(Self::Revocation),
            Spent::KIND => body.decode().map(Self::Spent),
            Taint::KIND => Some(Self::Taint(body.decode())),
            TaintClear::KIND => body.decode().map(Self::TaintClear),
            _ => return Self::aside(kind, body).unwrap_or(Self::Unreadable(Flaw::UnreadableAside)),
        };
        record.unwrap_or(Self::Unreadable(Flaw::Unreadable))
    }

    /// The kinds that say nothing of what ran or was shown.
    fn aside(kind: &str, body: Value<'a>) -> Option<Self> {
        #[derive(Deserialize)]
        struct Notice {
            #[serde(default)]
            again: bool,
        }
        match kind {
            body::Notice::KIND => body.decode().map(|Notice { again }| Self::Notice { again }),
            Cosignature::KIND => body
                .decode()
                .map(|Cosignature { note, .. }| Self::Cosignature(note)),
            Tasks::KIND => body.decode().map(Self::Tasks),
            Closing::KIND => body.decode().map(Self::Closing),
            Erasure::KIND => Self::other::<Erasure>(body),
            Recovery::KIND => Self::other::<Recovery>(body),
            _ => Some(Self::Other),
        }
    }

    fn other<B: DeserializeOwned>(body: Value<'a>) -> Option<Self> {
        body.decode::<B>().map(|_| Self::Other)
    }

    fn surface(body: Value<'a>, pages: &mut Decoded<Page>) -> Option<Self> {
        let (session, [before, after]) = body.split_at("session")?;
        // The first part ends in the key, and so shows where the second starts.
        let page = pages.get(&[before, after].concat(), || body.decode())?;
        Some(Self::Surface(session.uint()?, page))
    }

    fn genesis(body: Value<'a>) -> Option<Self> {
        Some(Self::Genesis {
            origin: body.get("origin")?.text()?,
        })
    }

    fn checkpoint(body: Value<'a>) -> Option<Self> {
        body.get("note")?.text()?.parse().ok().map(Self::Checkpoint)
    }

    fn definition(body: Value<'a>) -> Option<Self> {
        match body.get("code") {
            Some(code) => Some(Self::Manifest(
                Manifest::digest_of_encoded(code.encoded()),
                code.decode()?,
                body.get("ecosystems")
                    .map_or(Some(Vec::new()), Value::decode)?,
            )),
            None => Some(Self::Definition(body.get("json")?.text()?)),
        }
    }
}

impl CallRecord<'_> {
    /// The item of the surface that it uses, such as `tool:search`.
    pub(crate) fn item(&self) -> Option<String> {
        body::item_called(self.text("method")?, self.text("name")?)
    }

    fn text(&self, field: &str) -> Option<&str> {
        self.body.get(field)?.text()
    }
}

fn started_task(result: Value<'_>) -> Option<(u64, Hash)> {
    Some((result.get("session")?.uint()?, result.get("task")?.hash()?))
}
