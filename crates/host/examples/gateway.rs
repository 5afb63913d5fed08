//! One replica of a gateway: it relays stdio to a server, signs with a key of its own, and keeps its
//! log in PostgreSQL. `docs/gateways.md` goes through it.
//!
//! `gateway URL SEED_FILE COMMAND...`, where a URL that is a path gives a log in a file instead.

use std::{
    env,
    error::Error,
    fs,
    io::{self, BufRead, BufReader, Read, Write},
    process::Stdio,
    sync::Arc,
    thread,
};

use mcp_receipt_host::{
    Action, Config, Forward, Home, PostgresStore, Refused, Session, Side, SyncMode,
    format::{SecretKey, SignError, Signer, Store, VerifierKey},
};
use parking_lot::Mutex;

/// One peer's input, until it is closed.
type Sink = Mutex<Option<Box<dyn Write + Send>>>;

/// Stands for a service that holds the key.
struct KeyService(SecretKey);

impl Signer for KeyService {
    fn key(&self) -> Result<VerifierKey, SignError> {
        Ok(self.0.public().clone())
    }

    /// The log is locked meanwhile, so a real one needs a time limit.
    fn sign(&self, key: &VerifierKey, message: &[u8]) -> Result<[u8; 64], SignError> {
        self.0.sign(key, message)
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Vec::from_iter(env::args().skip(1));
    let [url, seed_file, command @ ..] = &arguments[..] else {
        return Err("usage: gateway URL SEED_FILE COMMAND...".into());
    };
    let seed = fs::read(seed_file)?;
    let key = SecretKey::from_seed("example.com/gateway", seed[..].try_into()?)?;
    eprintln!("signing as {}", key.public());

    let home = Home::from_env()?;
    let store: Box<dyn Store> = if url.contains("://") {
        Box::new(PostgresStore::open(url)?)
    } else {
        home.file_store(url.as_ref())?
    };
    let log = home.open_with(store, Arc::new(KeyService(key)), SyncMode::Always)?;
    serve(&Config::command(command).start_in(&log)?)
}

fn serve(session: &Session) -> Result<(), Box<dyn Error>> {
    let mut command = session.command()?;
    let mut server = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let from_server = server.stdout.take().ok_or("no stdout")?;
    let to_server: Sink = Mutex::new(Some(Box::new(server.stdin.take().ok_or("no stdin")?)));
    let to_host: Sink = Mutex::new(Some(Box::new(io::stdout())));
    thread::scope(|scope| {
        scope.spawn(|| carry(session, Side::Server, from_server, &to_host, &to_server));
        carry(session, Side::Host, io::stdin(), &to_server, &to_host);
        to_server.lock().take();
    });
    Ok(session.close(&server.wait()?.to_string())?)
}

/// Shows the session each line that one side sends, and does as it says.
fn carry(session: &Session, from: Side, source: impl Read, onward: &Sink, back: &Sink) {
    for line in BufReader::new(source).split(b'\n').map_while(Result::ok) {
        let act = |_, action: Action| {
            if action.refused == Some(Refused::Unrecorded) {
                eprintln!("the log is failing: {:?}", action.complaint);
            }
            match action.forward {
                Forward::Unchanged => _ = send(onward, &line),
                Forward::Replaced(other) => _ = send(onward, &other),
                Forward::Nothing | Forward::Stray => {}
            }
            if let Some(reply) = action.reply {
                send(back, &reply);
            }
        };
        session.relay(
            from,
            &[(&line).into()],
            |request| send(onward, &request),
            act,
        );
    }
}

/// Returns whether the peer is still there.
fn send(sink: &Sink, message: &[u8]) -> bool {
    let line = [message, b"\n"].concat();
    let mut sink = sink.lock();
    sink.as_mut()
        .is_some_and(|sink| sink.write_all(&line).is_ok())
}
