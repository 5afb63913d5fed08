//! `serve`: puts a guest behind a session.

use std::{
    io::{BufReader, PipeWriter, Write},
    path::Path,
    sync::{Arc, Mutex},
};

use mcp_receipt_core::body::Enclosure;
use mcp_receipt_host::{Home, Sandbox, Server, Session};
use mcp_receipt_wasm::{Guest, Port, RUNTIME, Setup};

use super::{read, unusable};
use crate::{
    commands::{serve::Arguments, wrap},
    notify::Notifier,
    output::{self, Failure, warn},
};

struct Pipe(Mutex<PipeWriter>, Arc<Session>);

/// The outer error is from before there was a session.
pub(crate) fn serve(
    arguments: &Arguments,
    notifier: Arc<Notifier>,
) -> Result<Result<(), Failure>, Failure> {
    let (bytes, mut opened) = (
        read(&arguments.module)?,
        wrap::open(&arguments.common, notifier)?,
    );
    if matches!(opened.options.sandbox, Some(Sandbox::Observe)) {
        return Err(Failure::Usage(
            "--observe is for native servers; a guest is always confined".to_owned(),
        ));
    }
    let enforced = ["folders", "hosts", "programs", "variables", "signals"]
        .map(str::to_owned)
        .into();
    opened.options.sandbox = Some(Sandbox::Own(Enclosure {
        by: RUNTIME.to_owned(),
        enforced,
        ..Enclosure::default()
    }));
    let stem = arguments.module.file_stem().unwrap_or_default();
    opened
        .options
        .name
        .get_or_insert_with(|| stem.to_string_lossy().into_owned());
    let guest = compile(&arguments.module, &bytes, &opened.home)?;
    let session = opened.log.session(
        Server::Module(mcp_receipt_core::Hash::of(&bytes)),
        opened.options.clone(),
    )?;
    let setup = Setup {
        arguments: arguments.arguments.clone(),
        reach: session.reach(),
        memory: usize::from(arguments.memory) << 20,
        time: arguments.timeout,
        output: usize::from(arguments.output) << 20,
        is_taped: opened.options.keep_payloads,
    };
    let run = move |session, input, output| {
        guest
            .serve(
                &setup,
                BufReader::new(input),
                Pipe(Mutex::new(output), session),
            )
            .map_err(|error| error.to_string())
    };
    Ok(wrap::refuse_if_blocked(&session)
        .and_then(|()| Ok(mcp_receipt_proxy::run_inside(session, run)?)))
}

pub(super) fn compile(module: &Path, bytes: &[u8], home: &Home) -> Result<Guest, Failure> {
    let cache = mcp_receipt_ledger::private_folder(home.folder(), "compiled")
        .map_err(mcp_receipt_host::Error::from)?;
    Guest::compile(bytes, &cache).map_err(|error| unusable(module, error))
}

impl Port for Pipe {
    fn send(&self, message: &[u8]) {
        // It fails only once the session is over.
        drop(
            self.0
                .lock()
                .map(|mut pipe| pipe.write_all(&[message, b"\n"].concat())),
        );
    }

    fn keep(&self, tape: &[u8]) {
        if let Err(error) = self.1.keep_tape(tape) {
            warn(&format!(
                "this session can't be run again, since its tape can't be kept: {error}"
            ));
        }
    }

    fn say(&self, text: &str) {
        drop(std::io::stderr().write_all(output::lines(&[text]).as_bytes()));
    }
}
