//! Several writers on one log, in any order: each decision is the model's, and replay confirms it.
#![allow(clippy::unwrap_used)]

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use mcp_receipt_host::{
    Check, Choice, Config, Error, Forward, Home, Log, Message, Replay, Session, Side, SyncMode,
    format::{Hash, Period},
    grant::Term,
};
use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};
use serde_json::json;
use tempfile::TempDir;

const SERVERS: usize = 3;
/// By server. The last one's grant has no marks.
const TAINTING: [&[&str]; SERVERS] = [&["fetch", "mail"], &["mail"], &[]];
const CLEAN_ONLY: [&[&str]; SERVERS] = [&["mail"], &["shell", "mail"], &[]];

type Principal = Option<&'static str>;

#[derive(Clone, Debug)]
enum Step {
    Call(usize, &'static str, Principal),
    End(Index, Ending),
    Clear(Principal),
    Restart(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Result,
    Error,
    /// Its answer comes all the same.
    Cancelled,
}

struct OpenCall {
    server: usize,
    id: usize,
    tool: &'static str,
    principal: Principal,
}

struct World {
    folder: TempDir,
    home: Home,
    sessions: Vec<Session>,
    open: Vec<OpenCall>,
    /// The model.
    tainted: BTreeSet<Principal>,
}

fn step() -> impl Strategy<Value = Step> {
    let principal = || {
        select(vec![
            None,
            Some("a"),
            Some("a"),
            Some("b"),
            Some("sha256:c"),
        ])
    };
    let tool = select(vec!["fetch", "mail", "shell", "add"]);
    let ending = select(vec![Ending::Result, Ending::Error, Ending::Cancelled]);
    prop_oneof![
        8 => (0..SERVERS, tool, principal()).prop_map(|(server, tool, whom)| Step::Call(server, tool, whom)),
        6 => (any::<Index>(), ending).prop_map(|(which, ending)| Step::End(which, ending)),
        2 => principal().prop_map(Step::Clear),
        1 => (0..SERVERS).prop_map(Step::Restart),
    ]
}

fn request(id: usize, tool: &str) -> String {
    json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": tool}})
        .to_string()
}

fn passes<'a>(session: &Session, from: Side, message: impl Into<Message<'a>>) -> bool {
    session.record(from, message).forward == Forward::Unchanged
}

impl World {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut world = Self {
            home: Home::at(folder.path()),
            folder,
            sessions: Vec::new(),
            open: Vec::new(),
            tainted: BTreeSet::new(),
        };
        world.sessions = (0..SERVERS).map(|server| world.start(server)).collect();
        world
    }

    /// A writer of its own, which learns of the others from the file alone.
    fn writer(&self) -> Log {
        self.home
            .open(&self.home.default_log(), SyncMode::Never)
            .unwrap()
    }

    fn start(&self, server: usize) -> Session {
        let mut terms = vec![Term::Tool("*".into())];
        terms.extend(
            TAINTING[server]
                .iter()
                .map(|tool| Term::Taints(tool.to_string())),
        );
        terms.extend(
            CLEAN_ONLY[server]
                .iter()
                .map(|tool| Term::CleanOnly(tool.to_string())),
        );
        let grant = self.home.issue(&terms).unwrap();
        let config = Config::asserted(server.to_string(), Hash::default());
        config
            .token(grant.expose())
            .start_in(&self.writer())
            .unwrap()
    }

    fn take(&mut self, id: usize, step: Step) {
        match step {
            Step::Call(server, tool, principal) => self.call(OpenCall {
                server,
                id,
                tool,
                principal,
            }),
            Step::End(..) if self.open.is_empty() => {}
            Step::End(which, ending) => {
                let call = self.open.remove(which.index(self.open.len()));
                self.end(&call, ending);
            }
            Step::Clear(principal) => {
                self.writer().clear_taint(principal, "owner", None).unwrap();
                self.tainted
                    .retain(|own| principal.is_some() && *own != principal);
            }
            Step::Restart(server) => {
                self.sessions[server] = self.start(server);
                self.open.retain(|call| call.server != server);
            }
        }
    }

    fn call(&mut self, call: OpenCall) {
        let bears =
            |own: &Principal| own.is_none() || call.principal.is_none() || *own == call.principal;
        let is_refused =
            CLEAN_ONLY[call.server].contains(&call.tool) && self.tainted.iter().any(bears);
        let text = request(call.id, call.tool);
        let message = Message::from(&text).principal(call.principal);
        assert_eq!(
            passes(&self.sessions[call.server], Side::Host, message),
            !is_refused
        );
        if !is_refused {
            self.open.push(call);
        }
    }

    fn end(&mut self, call: &OpenCall, ending: Ending) {
        let session = &self.sessions[call.server];
        if ending == Ending::Cancelled {
            let cancel =
                json!({"method": "notifications/cancelled", "params": {"requestId": call.id}});
            session.record(Side::Host, &cancel.to_string());
        }
        let member = if ending == Ending::Result {
            "result"
        } else {
            "error"
        };
        let answer = json!({"jsonrpc": "2.0", "id": call.id, member: {}}).to_string();
        if passes(session, Side::Server, &answer) && TAINTING[call.server].contains(&call.tool) {
            self.tainted.insert(call.principal);
        }
    }

    /// What replay says of each decision, from a bundle.
    fn replay(mut self) -> Vec<Check> {
        self.sessions.clear();
        let bundle = self.folder.path().join("bundle");
        let sink = std::fs::File::create(&bundle).unwrap();
        let whole = Choice::Period(Period::default());
        self.home
            .bundle(&self.home.default_log(), whole, false, sink)
            .unwrap();
        let mut replay = Replay::default();
        let mut checks = Vec::new();
        let evidence = self.home.examine(bundle, &Default::default()).unwrap();
        let walked = evidence.walk(|exhibit| {
            checks.extend(replay.next(exhibit)?.check);
            Ok::<(), Error>(())
        });
        walked.unwrap();
        checks
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn writers_the_model_and_replay_agree_under_any_interleaving(steps in vec(step(), 20..80)) {
        let calls = steps.iter().filter(|step| matches!(step, Step::Call(..))).count();
        let mut world = World::new();
        for (id, step) in steps.into_iter().enumerate() {
            world.take(id, step);
        }
        prop_assert_eq!(world.replay(), vec![Check::Confirmed; calls]);
    }
}

#[test]
fn no_call_that_is_sent_after_the_result_wins_a_race() {
    let world = World::new();
    let [web, system] = [&world.sessions[0], &world.sessions[1]];
    let mut ids = 0..;
    for round in 0..40 {
        let host_has_it = AtomicBool::new(false);
        assert!(passes(web, Side::Host, &request(round, "fetch")));
        thread::scope(|scope| {
            scope.spawn(|| {
                let page = json!({"jsonrpc": "2.0", "id": round, "result": {}}).to_string();
                web.record(Side::Server, &page);
                host_has_it.store(true, Ordering::SeqCst);
            });
            for id in ids.by_ref() {
                let is_after = host_has_it.load(Ordering::SeqCst);
                let went_on = passes(system, Side::Host, &request(id, "shell"));
                if is_after {
                    return assert!(!went_on);
                }
            }
        });
        world.writer().clear_taint(None, "owner", None).unwrap();
    }
    assert!(
        world
            .replay()
            .iter()
            .all(|check| *check == Check::Confirmed)
    );
}
