//! A server that is a WebAssembly guest in this process, which only the `wasm` feature runs.

use std::{path::PathBuf, time::Duration};

#[cfg(not(feature = "wasm"))]
pub(crate) use absent::serve;
#[cfg(feature = "wasm")]
pub(crate) use present::serve;

pub(crate) struct GuestServer {
    pub(crate) module: PathBuf,
    pub(crate) arguments: Vec<String>,
    pub(crate) memory_bytes: usize,
    /// The longest time for one call.
    pub(crate) timeout: Duration,
    /// The most output for one call.
    pub(crate) output_bytes: usize,
}

#[cfg(feature = "wasm")]
mod present {
    use std::{
        io::{self, BufReader, PipeWriter, Write},
        sync::{Arc, Mutex},
    };

    use mcp_receipt_core::{Hash, body::Enclosure};
    use mcp_receipt_host::{Sandbox, Server, Session, SessionOptions};
    use mcp_receipt_proxy::run_inside;
    use mcp_receipt_wasm::{Port, RUNTIME, Setup};

    use super::GuestServer;
    use crate::{
        guest::{compile, read},
        output::{self, Failure, warn},
        running::{
            ending::{Ended, refuse_if_blocked},
            notify::Notifier,
            opening::{SessionSettings, open},
        },
    };

    const ENFORCED: [&str; 5] = ["folders", "hosts", "programs", "variables", "signals"];

    struct GuestOutput {
        to_host: Mutex<PipeWriter>,
        session: Arc<Session>,
    }

    pub(crate) fn serve(
        server: &GuestServer,
        settings: &SessionSettings,
        notifier: Arc<Notifier>,
    ) -> Result<Ended, Failure> {
        let bytes = read(&server.module)?;
        let mut opened = open(settings, notifier)?;
        adapt_to_guest(&mut opened.options, server)?;
        let guest = compile(&server.module, &bytes, &opened.home)?;
        let module = Server::Module(Hash::of(&bytes));
        let session = opened.log.session(module, opened.options.clone())?;
        let setup = Setup {
            arguments: server.arguments.clone(),
            reach: session.reach(),
            memory: server.memory_bytes,
            time: server.timeout,
            output: server.output_bytes,
            is_taped: settings.keep_payloads,
        };
        if let Err(failure) = refuse_if_blocked(&session) {
            return Ok(Ended::Failed(failure));
        }
        let served = run_inside(session, move |session, from_host, to_host| {
            let port = GuestOutput {
                to_host: Mutex::new(to_host),
                session,
            };
            guest
                .serve(&setup, BufReader::new(from_host), port)
                .map_err(|error| error.to_string())
        });
        Ok(Ended::after(served))
    }

    /// The runtime is the sandbox, and the module's file gives the default name.
    fn adapt_to_guest(options: &mut SessionOptions, server: &GuestServer) -> Result<(), Failure> {
        if matches!(options.sandbox, Some(Sandbox::Observe)) {
            return Err(Failure::Usage(
                "--observe is for native servers; a guest is always confined".to_owned(),
            ));
        }
        options.sandbox = Some(Sandbox::Own(Enclosure {
            by: RUNTIME.to_owned(),
            enforced: ENFORCED.map(str::to_owned).into(),
            ..Enclosure::default()
        }));
        if options.name.is_none() {
            let stem = server.module.file_stem().unwrap_or_default();
            options.name = Some(stem.to_string_lossy().into_owned());
        }
        Ok(())
    }

    impl Port for GuestOutput {
        fn send(&self, message: &[u8]) {
            // It fails only once the session is over.
            if let Ok(mut pipe) = self.to_host.lock() {
                let _ = pipe.write_all(&[message, b"\n"].concat());
            }
        }

        fn keep(&self, tape: &[u8]) {
            if let Err(error) = self.session.keep_tape(tape) {
                warn(&format!(
                    "this session can't be run again, since its tape can't be kept: {error}"
                ));
            }
        }

        fn say(&self, text: &str) {
            let _ = io::stderr().write_all(output::lines(&[text]).as_bytes());
        }
    }
}

#[cfg(not(feature = "wasm"))]
mod absent {
    use std::sync::Arc;

    use super::GuestServer;
    use crate::{
        guest,
        output::Failure,
        running::{ending::Ended, notify::Notifier, opening::SessionSettings},
    };

    pub(crate) fn serve(
        _: &GuestServer,
        _: &SessionSettings,
        _: Arc<Notifier>,
    ) -> Result<Ended, Failure> {
        Err(guest::not_built())
    }
}
