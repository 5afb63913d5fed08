use std::{
    io,
    path::{Path, PathBuf},
    time::Duration,
};

/// Why a release could not be fetched, installed or kept. The texts may quote a registry or a script.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file or folder failed.
    #[error("can't use {}: {}", .0.display(), .1)]
    File(PathBuf, io::Error),
    /// The package manager is missing.
    #[error("can't start `{0}`: {1}; install it, or add its folder to PATH")]
    Start(String, io::Error),
    /// It ended with an error.
    #[error("`{program}` failed: {said}")]
    Failed {
        /// The package manager.
        program: String,
        /// The gist of its error.
        said: String,
    },
    /// It took too long.
    #[error("`{program}` was stopped after {} s; the registry may be down or slow, so try again later", limit.as_secs())]
    Slow {
        /// The package manager.
        program: String,
        /// How long it was given.
        limit: Duration,
    },
    /// npm would run code of the release to fetch it.
    #[error(
        "the release depends on {0}, which is a repository or a folder. npm would run its code to fetch it, \
         so it can't be staged; read it at its source, and run it with `--on-drift record` if you trust it"
    )]
    Unstageable(String),
    /// The package manager found that a download has another hash than a lock says.
    #[error(
        "the registry has OTHER BYTES than the lock names for that version, so nothing was installed; \
         find out why before you lock it anew ({0})"
    )]
    OtherBytes(String),
    /// A lock would not give the copy again.
    #[error("{0} can't be locked, since {1}")]
    Unlockable(String, String),
    /// A copy is no longer what was fetched.
    #[error("the copy of {0} was altered; `mcp-receipt update` fetches it anew")]
    Altered(String),
    /// A copy's code could not be identified.
    #[error(transparent)]
    Identity(#[from] mcp_receipt_identity::Error),
}

/// Names the path in the error of an operation on it.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, path: &Path) -> Result<T, Error> {
        self.map_err(|error| Error::File(path.to_owned(), error.into()))
    }
}
