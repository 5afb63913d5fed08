//! Plays steps through real recorders into real logs, and tells the model what crossed the wire.

use std::collections::BTreeSet;

use mcp_receipt_core::{
    Hash,
    body::{self, Approval, Body, Side, Update},
};
use mcp_receipt_recorder::{Forward, Inquiry, Objection, Packet, Recorder, Rules};
use serde_json::{Value, json};

use crate::{
    log::Log,
    model::{Model, Thing},
    server::{LISTS, Offer, definitions, is_greeting},
};

const NAME: &str = "server";

/// Those after `Start` act on one of the open sessions, if there is any.
#[derive(Clone, Debug)]
pub(crate) enum Step {
    /// With the server's offer from now on, if it has another.
    Start {
        code: u8,
        blocks: bool,
        client: Client,
        offer: Option<Offer>,
    },
    /// Looks at what there is, to approve that later.
    Review,
    Approve,
    Checkpoint,
    Succeed {
        is_honest: bool,
    },
    /// An honest successor, in which the open sessions go on.
    Archive,
    In(usize, Act),
}

#[derive(Clone, Debug)]
pub(crate) enum Act {
    List {
        list: usize,
        pages: usize,
        follows_empty_cursor: bool,
    },
    Call {
        list: usize,
        name: u8,
    },
    Change {
        offer: Offer,
        announces: bool,
    },
    Upgrade(u8),
    Close,
    Kill,
    Forge(Forgery),
}

/// What only a faulty or dishonest writer enters.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Forgery {
    IllTypedSession,
    IllTypedSurface,
    IllTypedCall,
    CallOfNoSession,
    CallOfOtherCode,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Client {
    pub(crate) is_modern: bool,
    pub(crate) greets: bool,
    pub(crate) samples: bool,
}

struct Session {
    number: usize,
    seq: u64,
    recorder: Recorder,
    /// All that it has run, the current last.
    codes: Vec<u8>,
    code: u8,
    blocks: bool,
    client: Client,
    offer: Offer,
    /// The definitions that the server has given of its present offer.
    given: BTreeSet<Thing>,
}

pub(crate) struct World {
    pub(crate) log: Log,
    pub(crate) model: Model,
    /// The earlier logs, each with what it had met.
    pub(crate) earlier: Vec<(Log, BTreeSet<Thing>)>,
    /// Whether something was refused, or hidden from a host.
    pub(crate) has_interfered: bool,
    offer: Offer,
    sessions: Vec<Session>,
    started: usize,
    review: Option<(u64, BTreeSet<Thing>)>,
    /// A proxy can block only by what its own log says.
    can_block: bool,
}

impl World {
    pub(crate) fn new(offer: Offer) -> Self {
        Self {
            log: Log::new(),
            model: Model::default(),
            earlier: Vec::new(),
            has_interfered: false,
            offer,
            sessions: Vec::new(),
            started: 0,
            review: None,
            can_block: true,
        }
    }

    pub(crate) fn play(&mut self, step: Step) {
        match step {
            Step::Start {
                code,
                blocks,
                client,
                offer,
            } => {
                self.offer = offer.unwrap_or(self.offer.clone());
                self.start(code, blocks && self.can_block, client);
            }
            Step::Review => self.review = Some(self.look()),
            Step::Approve => self.approve(),
            Step::Checkpoint => self.log.checkpoint(),
            Step::Succeed { is_honest } => self.succeed(is_honest),
            Step::Archive => self.archive(),
            Step::In(_, _) if self.sessions.is_empty() => {}
            // The latest session comes first.
            Step::In(index, act) => {
                let index = index % self.sessions.len();
                let session = self.sessions.remove(index);
                if let Some(session) = self.act(session, act) {
                    self.sessions.insert(index, session);
                }
            }
        }
    }

    fn start(&mut self, code: u8, blocks: bool, client: Client) {
        let seq = self.log.push(&session_entry(code));
        self.model.runs(code);
        let mut rules = Rules::default();
        if blocks {
            let standing = self.log.state.drift().standing(seq).unwrap();
            rules.block = Some(String::new());
            rules.barred = (!standing.accepts_code()).then(|| Objection::unapproved_code(""));
            rules.read_first_sight(standing);
        }
        self.started += 1;
        let recorder = Recorder::new(seq, digest(code), rules);
        let offer = self.offer.clone();
        let mut session = Session {
            number: self.started,
            seq,
            recorder,
            codes: vec![code],
            code,
            blocks,
            client,
            offer,
            given: BTreeSet::new(),
        };
        if client.greets {
            let method = if client.is_modern {
                "server/discover"
            } else {
                "initialize"
            };
            let params =
                json!({"protocolVersion": "2025-11-25", "capabilities": client.capabilities()});
            self.request(&mut session, method, params);
        }
        if client.greets && !client.is_modern {
            let notice = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
            self.step(&mut session, Side::Host, &notice);
            self.inquire(&mut session, None);
        }
        self.sessions.insert(0, session);
    }

    fn look(&self) -> (u64, BTreeSet<Thing>) {
        (self.log.state.entries() - 1, self.model.reviewable())
    }

    fn approve(&mut self) {
        let (through, reviewed) = self.review.take().unwrap_or_else(|| self.look());
        if self.log.state.drift().servers().contains_key(NAME) {
            self.log.push(&Approval {
                name: NAME.into(),
                through,
                by: String::new(),
                reason: None,
            });
            self.model.approves(reviewed);
        }
    }

    fn succeed(&mut self, is_honest: bool) {
        let successor = self.log.successor(is_honest);
        self.earlier.push((
            std::mem::replace(&mut self.log, successor),
            self.model.met(),
        ));
        self.model.starts_a_successor(is_honest, self.can_block);
        self.sessions.clear();
        self.review = None;
        self.can_block &= is_honest;
    }

    fn archive(&mut self) {
        let mut sessions = std::mem::take(&mut self.sessions);
        self.succeed(true);
        for session in &mut sessions {
            session.seq = self.log.push(&session_entry(session.codes[0]));
            for code in &session.codes[1..] {
                self.log.push(&update(session.seq, *code));
            }
            for page in session.recorder.pages_shown(session.seq) {
                self.log.push(&page);
            }
            let awaited = session.recorder.awaited(session.seq, "earlier");
            let calls = awaited.iter().map(|call| (call.entry, self.log.push(call)));
            session.recorder.moved(session.seq, &calls.collect());
        }
        self.sessions = sessions;
    }

    /// Returns the session, unless it has ended.
    fn act(&mut self, mut session: Session, act: Act) -> Option<Session> {
        match act {
            Act::List {
                list,
                pages,
                follows_empty_cursor,
            } => self.list(&mut session, list, pages, follows_empty_cursor),
            Act::Call { list, name } => self.call(&mut session, list, name),
            Act::Change { offer, announces } => {
                session.offer = offer;
                session.given.clear();
                if announces {
                    let notice =
                        json!({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"});
                    self.step(&mut session, Side::Server, &notice);
                }
            }
            Act::Upgrade(code) => {
                self.log.push(&update(session.seq, code));
                session.recorder.set_server(digest(code));
                session.code = code;
                session.codes.push(code);
                self.model.runs(code);
            }
            Act::Close => {
                self.log.append(&session.recorder.close("done"));
                return None;
            }
            Act::Kill => return None,
            Act::Forge(forgery) => {
                self.forge(&session, forgery);
                return None;
            }
        }
        Some(session)
    }

    fn list(
        &mut self,
        session: &mut Session,
        list: usize,
        pages: usize,
        follows_empty_cursor: bool,
    ) {
        let mut cursor = Value::Null;
        for _ in 0..pages {
            let Some(result) = self.request(session, LISTS[list].0, json!({"cursor": cursor}))
            else {
                return;
            };
            let next = result["nextCursor"].clone();
            if next.is_null() || next == cursor || (next == "" && !follows_empty_cursor) {
                return;
            }
            cursor = next;
        }
    }

    fn call(&mut self, session: &mut Session, list: usize, name: u8) {
        let method = ["tools/call", "prompts/get"][list];
        let has_run = self
            .request(session, method, json!({"name": name.to_string()}))
            .is_some();
        let called = format!("{}{name}", LISTS[list].2);
        for given in session.given.iter().filter(|_| has_run && session.blocks) {
            let is_called = matches!(given, Thing::Definition(item, _) if *item == called);
            assert!(
                !is_called || self.model.accepts(given),
                "{given:?} ran under block"
            );
        }
    }

    /// The result that the host gets, if any.
    fn request(&mut self, session: &mut Session, method: &str, mut params: Value) -> Option<Value> {
        if session.client.is_modern {
            params["_meta"] = json!({
                "io.modelcontextprotocol/protocolVersion": "2026-07-28",
                "io.modelcontextprotocol/clientCapabilities": session.client.capabilities(),
            });
        }
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        let text = request.to_string();
        self.inquire(session, Some(&Packet::parse(Side::Host, text.as_bytes())));
        if self.step(session, Side::Host, &request).is_none() {
            self.has_interfered = true;
            return None;
        }
        let result = self.serve(session, &request)?.get("result").cloned()?;
        for shown in definitions(&result).iter().filter(|_| session.blocks) {
            assert!(self.model.accepts(shown), "{shown:?} was shown under block");
        }
        Some(result)
    }

    /// Serves the recorder's own requests.
    fn inquire(&mut self, session: &mut Session, next: Option<&Packet<'_>>) {
        while let Inquiry::Send(own) = session.recorder.inquire(next, &self.log.view()) {
            let action = self
                .log
                .record(&mut session.recorder, &Packet::own(&own, 0));
            if action.forward != Forward::Unchanged {
                return session.recorder.abandon_inquiry();
            }
            let shown = self.serve(session, &serde_json::from_slice(&own).unwrap());
            assert_eq!(
                shown, None,
                "the host got the answer to the recorder's own request"
            );
        }
    }

    /// Has the server answer, and returns what goes on to the host.
    fn serve(&mut self, session: &mut Session, request: &Value) -> Option<Value> {
        let code = Thing::Code(session.code);
        assert!(
            !session.blocks || self.model.accepts(&code),
            "{code:?} ran under block"
        );
        let method = request["method"].as_str().unwrap();
        let mut response = json!({"jsonrpc": "2.0", "id": request["id"]});
        match session.offer.answer(request) {
            Some(result) => response["result"] = result,
            None => response["error"] = json!({"code": -32602, "message": "no"}),
        }
        let given = definitions(&response["result"]);
        self.model.answers(
            session.number,
            if is_greeting(method) {
                "greeting"
            } else {
                method
            },
            &given,
        );
        session.given.extend(given);
        let passed = self.step(session, Side::Server, &response);
        self.has_interfered |= passed.as_ref().is_some_and(|passed| *passed != response);
        passed
    }

    fn step(&mut self, session: &mut Session, from: Side, message: &Value) -> Option<Value> {
        let text = message.to_string();
        let packet = Packet::parse(from, text.as_bytes());
        match self.log.record(&mut session.recorder, &packet).forward {
            Forward::Unchanged => Some(message.clone()),
            Forward::Replaced(bytes) => Some(serde_json::from_slice(&bytes).unwrap()),
            Forward::Nothing | Forward::Stray => None,
        }
    }

    fn forge(&mut self, session: &Session, forgery: Forgery) {
        const OTHER_CODE: u8 = 9;
        let call = body::Call {
            session: session.seq,
            server: digest(session.code),
            ..Default::default()
        };
        let other = body::Session {
            name: NAME.into(),
            server: digest(OTHER_CODE),
            ..Default::default()
        };
        let surface = body::Surface {
            session: session.seq,
            ..Default::default()
        };
        match forgery {
            Forgery::IllTypedSession => self.log.push(&IllTyped::of(other, "unsynced")),
            Forgery::IllTypedSurface => self.log.push(&IllTyped::of(surface, "items")),
            Forgery::IllTypedCall => self.log.push(&IllTyped::of(call, "trace")),
            Forgery::CallOfNoSession => self.log.push(&body::Call {
                session: 9999,
                ..call
            }),
            Forgery::CallOfOtherCode => self.log.push(&body::Call {
                server: digest(OTHER_CODE),
                ..call
            }),
        };
        self.model.meets(match forgery {
            Forgery::CallOfOtherCode => Thing::Code(OTHER_CODE),
            _ => Thing::Unaccounted,
        });
    }
}

impl Client {
    fn capabilities(self) -> Value {
        if self.samples {
            json!({"sampling": {}})
        } else {
            json!({})
        }
    }
}

/// A body with the number 7 in a field that takes no number.
#[derive(serde::Serialize)]
struct IllTyped<B> {
    #[serde(flatten)]
    body: B,
    #[serde(flatten)]
    field: Value,
}

impl<B> IllTyped<B> {
    fn of(body: B, field: &str) -> Self {
        Self {
            body,
            field: json!({field: 7}),
        }
    }
}

impl<B: Body> Body for IllTyped<B> {
    const KIND: &'static str = B::KIND;
}

fn session_entry(code: u8) -> body::Session {
    body::Session {
        name: NAME.into(),
        server: digest(code),
        asserted: true,
        ..Default::default()
    }
}

fn update(session: u64, code: u8) -> Update {
    Update {
        session,
        server: digest(code),
        partial: Vec::new(),
    }
}

fn digest(code: u8) -> Hash {
    Hash([code; 32])
}
