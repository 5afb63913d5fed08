//! `mcp_receipt._native`. Whatever touches a file runs without the GIL.

use std::{path::PathBuf, sync::Arc};

use mcp_receipt_interop::{self as interop, Labelled};
use pyo3::{create_exception, exceptions::PyException, marker::Ungil, prelude::*};

create_exception!(
    mcp_receipt,
    ReceiptError,
    PyException,
    "The cause of a failure, and the next step."
);

type Verdict = (
    &'static str,
    Option<Vec<u8>>,
    Option<Vec<u8>>,
    Option<String>,
    Vec<(String, u64)>,
    Option<&'static str>,
);

fn detached<T: Send>(
    py: Python<'_>,
    work: impl Ungil + FnOnce() -> Result<T, mcp_receipt_host::Error>,
) -> PyResult<T> {
    py.detach(work)
        .map_err(|error| ReceiptError::new_err(error.to_string()))
}

fn on_any_thread(callback: Py<PyAny>) -> interop::Callback {
    Arc::new(move |verb, data| {
        let call = |py: Python<'_>| {
            let answer = callback.call1(py, (verb, data));
            let answer = answer.and_then(|answer| answer.extract::<Vec<u8>>(py));
            answer.map_err(|error| error.to_string())
        };
        Python::try_attach(call).unwrap_or_else(|| Err("Python is shutting down".to_owned()))
    })
}

#[pyclass(frozen)]
struct Recorder(interop::Recorder);

#[pymethods]
impl Recorder {
    #[new]
    fn new(py: Python<'_>, options: &str, callback: Py<PyAny>) -> PyResult<Self> {
        let callback = on_any_thread(callback);
        detached(py, || interop::Recorder::start(options, &callback)).map(Self)
    }

    fn obstacle(&self) -> Option<&str> {
        self.0.session.obstacle()
    }

    fn launch(&self, py: Python<'_>) -> PyResult<String> {
        detached(py, || self.0.launch())
    }

    /// `ask` returns whether it has sent the request. What it raises is raised once the message is recorded.
    fn record(
        &self,
        py: Python<'_>,
        sender: &str,
        message: (Vec<u8>, Option<String>, Option<String>),
        ask: Option<Py<PyAny>>,
    ) -> PyResult<Option<Verdict>> {
        let (bytes, principal, trace) = message;
        let mut raised = None;
        let mut ruled = None;
        let ask = ask.map(|ask| {
            let raised = &mut raised;
            move |request: Vec<u8>| {
                let sent = Python::attach(|py| ask.call1(py, (request,))?.is_truthy(py));
                sent.map_err(|error| *raised = Some(error)).unwrap_or(false)
            }
        });
        detached(py, || {
            let message = Labelled {
                bytes,
                principal,
                trace,
            };
            self.0
                .relay(interop::side(sender)?, &[message], ask, |verdict| {
                    ruled = Some(verdict)
                });
            Ok(())
        })?;
        match raised {
            Some(error) => Err(error),
            None => Ok(ruled.map(|own| {
                (
                    own.forward,
                    own.replacement,
                    own.reply,
                    own.complaint,
                    own.receipts,
                    own.refused,
                )
            })),
        }
    }

    fn give_up_asking(&self, py: Python<'_>) {
        py.detach(|| self.0.session.give_up_asking());
    }

    fn take_findings(&self) -> String {
        self.0.take_findings()
    }

    fn close(&self, py: Python<'_>, reason: &str) -> PyResult<()> {
        detached(py, || self.0.session.close(reason))
    }
}

#[pyclass(frozen)]
struct Entries(interop::Entries);

#[pymethods]
impl Entries {
    #[new]
    fn new(py: Python<'_>, file: Option<PathBuf>, questions: &str) -> PyResult<Self> {
        detached(py, || interop::Entries::open(file, questions)).map(Self)
    }

    fn next_batch(&self, py: Python<'_>) -> PyResult<Option<String>> {
        detached(py, || self.0.next_batch())
    }
}

#[pyfunction]
fn verify(py: Python<'_>, file: Option<PathBuf>, questions: &str) -> PyResult<String> {
    detached(py, || interop::verify(file, questions))
}

#[pyfunction]
fn carry_out(py: Python<'_>, place: &str, request: &str, callback: Py<PyAny>) -> PyResult<Vec<u8>> {
    let callback = on_any_thread(callback);
    detached(py, || interop::carry_out(place, request, &callback))
}

#[pyfunction]
fn wrapped(py: Python<'_>, options: &str) -> PyResult<String> {
    detached(py, || interop::wrapped(options))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{Entries, ReceiptError, Recorder, carry_out, verify, wrapped};
}
