use std::{path::Path, sync::Arc};

use mcp_receipt_ssh::AllowedSigners;
use mcp_receipt_text::saved;

use crate::Error;

/// The people whose signed approvals count, to the exclusion of all others.
///
/// ```no_run
/// use mcp_receipt_host::{Approvers, Home, VerifyOptions};
///
/// let home = Home::from_env()?;
/// let mut options = VerifyOptions::default();
/// options.approvers = Some(Approvers::read(&["allowed_signers"])?);
/// let report = home.verify(home.default_log(), &options, |_| {})?;
/// # Ok::<(), mcp_receipt_host::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Approvers(pub(crate) Arc<AllowedSigners>);

impl Approvers {
    /// Reads SSH public keys and `allowed_signers` files.
    pub fn read(files: &[impl AsRef<Path>]) -> Result<Self, Error> {
        let mut signers = AllowedSigners::default();
        for file in files.iter().map(AsRef::as_ref) {
            let text = saved::text(file)?;
            signers.add(&text).map_err(|why| Error::file(file, why))?;
        }
        Ok(Self(Arc::new(signers)))
    }
}
