//! Writes the log of a busy user's last days into a new home folder: `years FOLDER DAYS`.
//!
//! Twelve servers, of 100 packages and 2 to 90 tools each, are started five times a day, from two hosts.
//! A session has up to five calls, and every other one is killed. Each server has four upgrades a year.

use std::{
    env,
    error::Error,
    fs::{self, File},
    io::{BufWriter, Write},
    path::PathBuf,
    time::UNIX_EPOCH,
};

use mcp_receipt_core::{
    Draft, Hash, Manifest, Part, PartKind, State,
    body::{
        Approval, Call, CallResult, Circumstances, Close, Definition, Outcome, Session, Surface,
    },
};
use mcp_receipt_ledger::KeyRing;

const DAY: u64 = 86_400_000_000;
const SERVERS: u64 = 12;
const SESSIONS_A_DAY: u64 = 5 * SERVERS;
const DAYS_A_RELEASE: u64 = 91;

type Written<T = ()> = Result<T, Box<dyn Error>>;

/// One version of one server.
struct Release {
    name: String,
    version: u64,
    manifest: Manifest,
    digest: Hash,
    /// Each item, with its definition and the digest of that.
    tools: Vec<(String, String, Hash)>,
}

impl Release {
    /// An upgrade changes a tenth of the packages and of the tools.
    fn of(server: u64, version: u64) -> Self {
        let name = format!("server-{server}");
        let version_of = |number: u64| (version + number) / 10;
        let part = |number: u64| {
            let name = format!("@{name}/package-{number:03}");
            let version = format!("1.{}.0", version_of(number));
            Part {
                digest: Hash::of_parts(&[name.as_bytes(), version.as_bytes()]),
                name,
                version,
                kind: PartKind::Package,
            }
        };
        let tool = |number: u64| {
            let words = "Does something useful. ".repeat(20);
            let json = format!(
                r#"{{"description":"{words}{name} {}","name":"useful_tool_{number}"}}"#,
                version_of(number)
            );
            let digest = Definition::digest_of_json(json.as_bytes());
            (format!("tool:useful_tool_{number}"), json, digest)
        };
        let manifest = Manifest {
            main: part(0).item(),
            entry: "index.js".to_owned(),
            parts: (0..100).map(part).collect(),
        };
        Self {
            tools: (0..2 + server * server * 8 / 11).map(tool).collect(),
            digest: manifest.digest(),
            manifest,
            name,
            version,
        }
    }

    fn start(&self, draft: &mut Draft<'_>, state: &State, host: u64) -> Written<u64> {
        if !state.drift().defines(&self.digest) {
            draft.push(&Definition::Code(self.manifest.clone()))?;
        }
        let variables = (0..6 + 20 * host).map(|number| format!("VARIABLE_{number}"));
        let session = draft.push(&Session {
            name: self.name.clone(),
            server: self.digest,
            started: Circumstances {
                runtime: Some("node 22.1.0".to_owned()),
                variables: variables.collect(),
                ..Circumstances::default()
            },
            ..Session::default()
        })?;
        let page = |list: &str| Surface {
            session,
            list: Some(list.to_owned()),
            client: Some(Hash::of(&host.to_be_bytes())),
            page: Some(0),
            last: true,
            ..Surface::default()
        };
        draft.push(&Surface {
            version: Some(format!("1.{}.0", self.version)),
            ..page("initialize")
        })?;
        let mut tools = page("tools/list");
        for (item, json, digest) in &self.tools {
            if !state.drift().defines(digest) {
                draft.push(&Definition::Json(json.clone()))?;
            }
            tools.items.push((item.clone(), *digest));
        }
        draft.push(&tools)?;
        Ok(session)
    }

    fn call(&self, draft: &mut Draft<'_>, session: u64) -> Written {
        let commitment = Hash::of(&draft.next_seq().to_be_bytes());
        let call = draft.push(&Call {
            session,
            server: self.digest,
            method: "tools/call".to_owned(),
            name: Some("useful_tool_1".to_owned()),
            request: commitment,
            ..Call::default()
        })?;
        draft.push(&CallResult {
            call,
            outcome: Outcome::Ok,
            response: Some(commitment),
            forwarded: None,
            task: None,
            session: None,
            asks: Vec::new(),
        })?;
        Ok(())
    }

    fn serve(&self, draft: &mut Draft<'_>, state: &State, round: u64) -> Written {
        let session = self.start(draft, state, round / 2 % 2)?;
        if !state.drift().would_accept(&self.name, &self.digest) {
            draft.push(&Approval {
                name: self.name.clone(),
                through: draft.next_seq(),
                by: "user".to_owned(),
                reason: None,
            })?;
        }
        for _ in 0..round % 6 {
            self.call(draft, session)?;
        }
        if round.is_multiple_of(2) {
            draft.push(&Close {
                session,
                reason: "the server ended".to_owned(),
                counted: Default::default(),
            })?;
        }
        Ok(draft.checkpoint()?)
    }
}

fn main() -> Written {
    let folder = PathBuf::from(env::args_os().nth(1).ok_or("name a new folder")?);
    let days: u64 = env::args().nth(2).ok_or("say how many days")?.parse()?;
    let begins = UNIX_EPOCH.elapsed()?.as_micros() as u64 - days * DAY;
    fs::create_dir(&folder)?;
    let keys = KeyRing::at(&folder);
    let mut log = BufWriter::new(File::create(folder.join("log.cbor"))?);
    let mut state = State::default();
    let genesis = Draft::genesis(&keys, "example.com/years", None, begins)?;
    log.write_all(genesis.bytes())?;
    genesis.commit(&mut state);

    let mut releases = Vec::from_iter((0..SERVERS).map(|server| Release::of(server, 0)));
    for number in 0..days * SESSIONS_A_DAY {
        let server = number % SERVERS;
        let version = (number / SESSIONS_A_DAY + 7 * server) / DAYS_A_RELEASE;
        let release = &mut releases[server as usize];
        if release.version != version {
            *release = Release::of(server, version);
        }
        let mut draft = Draft::after(&state, &keys, begins + number * (DAY / SESSIONS_A_DAY))?;
        release.serve(&mut draft, &state, number / SERVERS)?;
        log.write_all(draft.bytes())?;
        draft.commit(&mut state);
    }
    Ok(log.flush()?)
}
