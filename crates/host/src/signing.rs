//! Signs what a log has accepted of a server.

use std::path::Path;

use mcp_receipt_core::{
    Hash, Manifest, Statement,
    body::{Release, Step, Variance},
};

use crate::{
    ApproveOptions, Error, Log,
    accepted::{Accepted, History},
    holding::Keeper,
};

impl Log {
    /// Signs the release with the digest `approved`, or else the server's current code, and records that.
    /// Also returns the variances that it leaves out.
    pub(crate) fn sign_approval(
        &self,
        name: &str,
        by: &str,
        options: &ApproveOptions,
        approved: Option<Hash>,
        key: &Path,
    ) -> Result<(Release, Vec<Variance>), Error> {
        let (accepted, mut release) = self.code_to_sign(name, approved)?;
        let mut statement = Statement::default();
        statement.servers = accepted.digests;
        statement.time = self.inspect(|page| page.time())? / 1_000_000;
        statement.reason.clone_from(&options.reason);
        statement.items = accepted.items;
        statement.items.extend(accepted.varied_items);
        // Anyone may have entered a variance, and it lets a server say anything.
        let is_named = |variance: &Variance| {
            let mut places = variance
                .pointers
                .iter()
                .map(|own| (variance.item.clone(), own.clone()));
            places.all(|place| options.varies.contains(&place))
        };
        let (named, left_out) = accepted.variances.into_iter().partition(is_named);
        statement.variances = named;
        let text = statement.to_string();

        let signature = mcp_receipt_ssh::sign(key, &text).map_err(|error| {
            Error::Request(format!("`{name}` is approved, but NOT SIGNED: {error}"))
        })?;
        release.by = Some(by.to_owned());
        release.reason.clone_from(&options.reason);
        release.statement = Some(text);
        release.signature = Some(signature);
        self.record_release(&release, None)?;
        Ok((release, left_out))
    }

    fn code_to_sign(
        &self,
        name: &str,
        approved: Option<Hash>,
    ) -> Result<(Accepted, Release), Error> {
        let path = self.path().ok_or_else(|| {
            Error::Request("only in a log that is a file can an approval be signed".to_owned())
        })?;
        let history = History::read(self.home(), path)?;
        let keeper = Keeper::existing(self, name)?;
        let copy = keeper.map(|keeper| keeper.chosen_copy(&history.drift));
        let copy = copy.transpose()?.flatten();
        let copy = copy.filter(|copy| approved.is_none_or(|digest| digest == copy.fetched()));
        let accepted = match (approved, &copy) {
            (Some(digest), None) => history.accepted(name, digest),
            _ => history.current(name, copy.as_ref()),
        };
        let main = accepted
            .as_ref()
            .and_then(|own| own.digests.first().copied());
        let main = copy.as_ref().map(|copy| copy.fetched()).or(main);
        let (Some(accepted), Some(main)) = (accepted, main) else {
            return Err(Error::Request(format!(
                "nothing was signed, since the latest code of `{name}` is not approved; name a release with --release"
            )));
        };
        let mut release = Release::new(name, main, Step::Signed);
        release.label = match &copy {
            Some(copy) => Some(copy.label().to_owned()),
            None => history.drift.manifest(&main).and_then(Manifest::label),
        };
        Ok((accepted, release))
    }
}
