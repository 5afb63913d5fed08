use std::{collections::BTreeMap, path::Path, sync::Arc};

use mcp_receipt_core::{
    DraftError, Fault, Hash, Malformed, Manifest, Signer, State, Store,
    body::{Body, CodeWithEcosystems, Definition, Release},
};
use mcp_receipt_identity::Identity;
use mcp_receipt_ledger::{Error as LedgerError, Ledger, Page, Secret, SyncMode};
use mcp_receipt_text as text;

use crate::{Approvers, Error, Home, Recovered, Source, signer::CheckedSigner, store::SharedStore};

/// A log that is open for writing. Clones share it, as may other processes.
#[derive(Clone)]
pub struct Log {
    ledger: Arc<Ledger>,
    source: Source,
    is_default: bool,
    home: Home,
}

impl Home {
    /// Opens a log for writing, or starts it.
    pub fn open(&self, log: &Path, mode: SyncMode) -> Result<Log, Error> {
        self.refuse_archive(&self.locate(log)?)?;
        self.open_from(&State::default(), log, mode)
    }

    /// The same for sessions in which no approval counts but those that `approvers` have signed.
    /// It reads the whole log.
    pub fn open_under(
        &self,
        approvers: &Approvers,
        log: &Path,
        mode: SyncMode,
    ) -> Result<Log, Error> {
        self.refuse_archive(&self.locate(log)?)?;
        self.open_from(&State::under(approvers.0.clone()), log, mode)
    }

    /// For an entry on which no verdict rests, and which so may go into an archive too.
    pub(crate) fn open_to_annotate(&self, log: &Path) -> Result<Log, Error> {
        self.open_from(&State::default(), log, SyncMode::Always)
    }

    /// `log` is absolute.
    pub(crate) fn is_default_log(&self, log: &Path) -> bool {
        std::path::absolute(self.default_log()).is_ok_and(|default| default == log)
    }

    fn open_from(&self, first: &State, log: &Path, mode: SyncMode) -> Result<Log, Error> {
        let file = self.locate(log)?;
        let ledger = self
            .keys()
            .while_steady(|| self.ledger(first.clone(), &file, mode));
        Ok(Log::new(
            ledger.map_err(Error::in_log(file.path()))?,
            file.path().into(),
            self,
        ))
    }

    /// Opens a log in your own store, signed by your own signer, or starts it. The home still has
    /// the salts' secret, the trusted issuers and the revocations. `examples/gateway.rs` shows both.
    ///
    /// Each signature is checked, so a faulty signer refuses a call and can't damage the log.
    pub fn open_with(
        &self,
        store: Box<dyn Store>,
        signer: Arc<dyn Signer>,
        mode: SyncMode,
    ) -> Result<Log, Error> {
        let store = SharedStore::new(store);
        let ledger = Ledger::open(
            Box::new(store.clone()),
            CheckedSigner::around(signer),
            Secret::at(self.folder())?,
            mode,
        )?;
        Ok(Log::new(
            ledger,
            Source::live("the log".into(), store),
            self,
        ))
    }

    /// As [`recover`](Self::recover), for a log in your own store. One that can't go on is
    /// [set aside](Store::set_aside) whole. Open it anew afterwards, in each process.
    pub fn recover_with(
        &self,
        store: Box<dyn Store>,
        signer: Arc<dyn Signer>,
    ) -> Result<Recovered, Error> {
        let signer = CheckedSigner::around(signer);
        Ok(Ledger::recover(store, signer, Secret::at(self.folder())?)?)
    }
}

impl Log {
    fn new(ledger: Ledger, source: Source, home: &Home) -> Self {
        let is_default = home.is_default_log(&source);
        Self {
            ledger: Arc::new(ledger),
            source,
            is_default,
            home: home.clone(),
        }
    }

    /// The log's absolute path, if it is a file.
    pub fn path(&self) -> Option<&Path> {
        (!self.source.is_stored()).then_some(&self.source)
    }

    /// The log, for [`Home::verify`], [`Home::examine`] and [`Home::push_from`].
    pub fn source(&self) -> Source {
        self.source.clone()
    }

    pub(crate) fn write<T>(
        &self,
        fill: impl FnOnce(&mut Page<'_, '_>) -> Result<T, LedgerError>,
    ) -> Result<T, Error> {
        self.ledger.write(fill).map_err(|error| self.explain(error))
    }

    /// The same for entries that name others, which are in the log with this `origin`.
    pub(crate) fn write_in<T>(
        &self,
        origin: &str,
        fill: impl FnOnce(&mut Page<'_, '_>) -> Result<T, LedgerError>,
    ) -> Result<T, Error> {
        let written =
            self.write(|page| (page.origin() == origin).then(|| fill(page)).transpose())?;
        written
            .ok_or_else(|| Error::Request("the log was archived meanwhile; try again".to_owned()))
    }

    /// Takes the log's lock as a write does, so as to see what other processes appended.
    pub(crate) fn inspect<T>(&self, ask: impl FnOnce(&Page<'_, '_>) -> T) -> Result<T, Error> {
        self.write(|page| Ok(ask(page)))
    }

    /// What a refusal says about approving the server `name`.
    pub(crate) fn advice(&self, name: &str) -> String {
        let review = text::review_command(self.unless_default());
        let approve = text::approve_command(name, self.unless_default(), None);
        match self.path() {
            Some(_) => format!(
                "The user can review the change with `{review}`, accept it with `{approve}`, and then restart the server."
            ),
            None => "The operator can approve the change, and then start a new session.".to_owned(),
        }
    }

    /// Writes the entry, after the manifest of its digest, and ends with a synced checkpoint.
    pub(crate) fn record_release(
        &self,
        release: &Release,
        manifest: Option<Manifest>,
    ) -> Result<(), Error> {
        self.write(|page| {
            if let Some(manifest) = manifest {
                define(page, &release.server, &Definition::Code(manifest))?;
            }
            page.push(release)
        })?;
        self.checkpoint()
    }

    pub(crate) fn define_code(&self, manifest: &Manifest) -> Result<(), Error> {
        self.write(|page| define_code(page, manifest, None))
    }

    fn explain(&self, error: LedgerError) -> Error {
        match self.path() {
            Some(path) => Error::in_log(path)(error),
            None => error.into(),
        }
    }

    /// The log's path, unless commands find it without being told.
    pub fn unless_default(&self) -> Option<&Path> {
        if self.is_default { None } else { self.path() }
    }

    pub(crate) fn mode(&self) -> SyncMode {
        self.ledger.mode()
    }

    pub(crate) fn home(&self) -> &Home {
        &self.home
    }

    pub(crate) fn settle(&self) -> Result<(), Error> {
        self.ledger.settle().map_err(|error| self.explain(error))
    }

    pub(crate) fn checkpoint(&self) -> Result<(), Error> {
        self.ledger
            .checkpoint()
            .map_err(|error| self.explain(error))
    }
}

/// A definition that is too big for an entry is known by its digest alone.
pub(crate) fn define(
    page: &mut Page<'_, '_>,
    digest: &Hash,
    definition: &Definition,
) -> Result<(), LedgerError> {
    if page.drift().defines(digest) {
        return Ok(());
    }
    push_if_it_fits(page, definition).map(drop)
}

/// Defines a manifest with the ecosystems that `identity` knows of its parts. One that the log has
/// without them is entered again.
pub(crate) fn define_code(
    page: &mut Page<'_, '_>,
    manifest: &Manifest,
    identity: Option<&Identity>,
) -> Result<(), LedgerError> {
    let digest = manifest.digest();
    if page.drift().ecosystems(&digest).is_some() {
        return Ok(());
    }
    let coverage = identity.into_iter().flat_map(Identity::coverage);
    let known = BTreeMap::from_iter(
        coverage.filter_map(|covered| Some((&covered.part, covered.ecosystem?))),
    );
    if manifest.parts.iter().any(|part| known.contains_key(part)) {
        let ecosystem_of = |part| known.get(part).copied().unwrap_or_default();
        let definition = CodeWithEcosystems {
            code: manifest,
            ecosystems: manifest.parts.iter().map(ecosystem_of).collect(),
        };
        if push_if_it_fits(page, &definition)? {
            return Ok(());
        }
    }
    // It may have no package, or fit an entry only by itself.
    define(page, &digest, &Definition::Code(manifest.clone()))
}

/// Returns whether it did.
fn push_if_it_fits(page: &mut Page<'_, '_>, body: &impl Body) -> Result<bool, LedgerError> {
    match page.push(body) {
        Err(LedgerError::Draft(DraftError::Invalid(Fault::Encoding(Malformed::TooLarge)))) => {
            Ok(false)
        }
        other => other.map(|_| true),
    }
}
