//! `mcp_receipt._native`. Whatever touches a file runs without the GIL.

use std::path::PathBuf;

use mcp_receipt_host::interop::{self, Labelled};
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
);

fn detached<T: Send>(
    py: Python<'_>,
    work: impl Ungil + FnOnce() -> Result<T, mcp_receipt_host::Error>,
) -> PyResult<T> {
    py.detach(work)
        .map_err(|error| ReceiptError::new_err(error.to_string()))
}

#[pyclass(frozen)]
struct Recorder(interop::Recorder);

#[pymethods]
impl Recorder {
    #[new]
    fn new(py: Python<'_>, options: &str) -> PyResult<Self> {
        detached(py, || interop::Recorder::start(options)).map(Self)
    }

    fn obstacle(&self) -> Option<&str> {
        self.0.session.obstacle()
    }

    fn launch(&self, py: Python<'_>) -> PyResult<String> {
        detached(py, || self.0.launch())
    }

    fn advance(
        &self,
        py: Python<'_>,
        sender: &str,
        message: Labelled,
        may_ask: bool,
    ) -> PyResult<(Option<Vec<u8>>, Option<Verdict>)> {
        let (request, mut verdicts) = detached(py, || self.0.advance(sender, &[message], may_ask))?;
        Ok((
            request,
            verdicts
                .pop()
                .map(|own| (own.forward, own.replacement, own.reply, own.complaint)),
        ))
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

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{Entries, ReceiptError, Recorder, verify};
}
