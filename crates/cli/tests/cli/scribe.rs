//! Writes logs at chosen times, and with whatever a dishonest key holder might put in them.

use mcp_receipt_core::{
    Checkpoint, Draft, Hash, Manifest, Part, PartKind, SecretKey, State,
    body::{
        Approval, Body, Call, CallResult, Definition, GrantBlock, GrantRecord, Outcome, Session,
    },
};

use crate::support::User;

/// 2026-03-01T12:00Z.
const FIRST_NOON: u64 = 1_772_366_400_000_000;

pub(crate) struct Scribe {
    key: SecretKey,
    state: State,
    bytes: Vec<u8>,
    time: u64,
    /// A call in the session that began last.
    pub(crate) template: Call,
    pub(crate) response: Option<Hash>,
}

pub(crate) fn code(version: u8) -> Manifest {
    let part = Part {
        name: "files".into(),
        version: version.to_string(),
        digest: Hash([version; 32]),
        kind: PartKind::Package,
    };
    Manifest {
        main: part.item(),
        entry: String::new(),
        parts: vec![part],
    }
}

impl Scribe {
    pub(crate) fn new() -> Self {
        Self::with_origin("scribe/log")
    }

    pub(crate) fn with_origin(origin: &str) -> Self {
        Self::begin(origin, None)
    }

    /// It has no `baseline` entries.
    pub(crate) fn successor(&mut self, origin: &str) -> Self {
        Self::begin(origin, Some(&self.note()))
    }

    /// On this day of March 2026.
    pub(crate) fn noon(day: u64) -> u64 {
        FIRST_NOON + (day - 1) * 86_400_000_000
    }

    fn begin(origin: &str, follows: Option<&Checkpoint>) -> Self {
        let (key, mut state) = (
            SecretKey::from_seed("scribe", &[1; 32]).unwrap(),
            State::default(),
        );
        let draft = Draft::genesis(&key, origin, follows, FIRST_NOON).unwrap();
        let bytes = draft.bytes().to_vec();
        draft.commit(&mut state);
        Self {
            key,
            state,
            bytes,
            time: FIRST_NOON,
            template: Call::default(),
            response: None,
        }
    }

    /// Ends the day with a checkpoint, and goes to noon on this day of March 2026.
    pub(crate) fn day(&mut self, day: u64) -> &mut Self {
        self.write(|draft| draft.checkpoint().unwrap());
        self.time = Self::noon(day);
        self
    }

    /// As the first release wrote them.
    pub(crate) fn checkpoint_without_news(&mut self) -> &mut Self {
        #[derive(serde::Serialize)]
        struct Bare {
            note: String,
        }
        impl Body for Bare {
            const KIND: &'static str = "checkpoint";
        }
        let mut state = self.state.clone();
        let mut draft = Draft::after(&state, &self.key, self.time).unwrap();
        draft.checkpoint().unwrap();
        draft.commit(&mut state);
        let note = state.checkpoint().unwrap().to_string();
        self.push(&Bare { note });
        self
    }

    pub(crate) fn push(&mut self, body: &impl Body) -> u64 {
        self.write(|draft| draft.push(body).unwrap())
    }

    /// `facts` are those of its grant, if it has any.
    pub(crate) fn session(&mut self, version: u8, facts: &[&[&str]]) -> &mut Self {
        let (server, facts) = (
            code(version).digest(),
            facts
                .iter()
                .map(|fact| fact.iter().map(|word| word.to_string()).collect()),
        );
        let block = Some(GrantBlock {
            id: Hash::default(),
            facts: facts.collect(),
        })
        .filter(|block| !block.facts.is_empty());
        let grant = block.map(|block| GrantRecord {
            issuer: String::new(),
            blocks: vec![block],
        });
        if !self.state.drift().defines(&server) {
            self.push(&Definition::Code(code(version)));
        }
        let session = self.push(&Session {
            name: "files".into(),
            server,
            grant,
            ..Session::default()
        });
        self.template = Call {
            session,
            server,
            method: "tools/call".into(),
            ..Call::default()
        };
        self
    }

    pub(crate) fn open_call(&mut self, tool: &str) -> u64 {
        self.push(&Call {
            name: Some(tool.into()),
            ..self.template.clone()
        })
    }

    pub(crate) fn answer(&mut self, call: u64, asks: &[&str]) -> &mut Self {
        let asks = asks.iter().map(|ask| ask.to_string()).collect();
        self.push(&CallResult {
            call,
            outcome: Outcome::Ok,
            response: self.response,
            forwarded: None,
            task: None,
            session: None,
            asks,
        });
        self
    }

    pub(crate) fn call(&mut self, tool: &str) -> &mut Self {
        let call = self.open_call(tool);
        self.answer(call, &[])
    }

    pub(crate) fn approve(&mut self) -> &mut Self {
        self.push(&Approval {
            name: "files".into(),
            through: self.state.entries(),
            by: "owner".into(),
            reason: None,
        });
        self
    }

    /// As the file `log`, for a user who trusts the key.
    pub(crate) fn hand_over(&mut self) -> User {
        let user = User::new();
        user.write("log", self.sealed());
        user.ok(&["key", "trust", &self.key.public().to_string()]);
        user
    }

    /// The log, with a checkpoint at its end.
    pub(crate) fn sealed(&mut self) -> &[u8] {
        self.write(|draft| draft.checkpoint().unwrap());
        &self.bytes
    }

    pub(crate) fn note(&mut self) -> Checkpoint {
        self.sealed();
        self.state.checkpoint().unwrap().clone()
    }

    fn write<T>(&mut self, fill: impl FnOnce(&mut Draft<'_>) -> T) -> T {
        let mut draft = Draft::after(&self.state, &self.key, self.time).unwrap();
        let filled = fill(&mut draft);
        self.bytes.extend(draft.bytes());
        draft.commit(&mut self.state);
        filled
    }
}

/// A body with the number 7 in a field that takes no number.
#[derive(serde::Serialize)]
pub(crate) struct IllTyped<B> {
    #[serde(flatten)]
    body: B,
    #[serde(flatten)]
    field: serde_json::Value,
}

impl<B> IllTyped<B> {
    pub(crate) fn of(body: B, field: &str) -> Self {
        Self {
            body,
            field: serde_json::json!({field: 7}),
        }
    }
}

impl<B: Body> Body for IllTyped<B> {
    const KIND: &'static str = B::KIND;
}
