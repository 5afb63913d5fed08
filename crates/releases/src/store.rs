//! The folder of copies, and for each server the file that says which of them is which.
//!
//! ```text
//! KEY.json        a Holding; replacing this file is the one step that changes what runs
//! KEY.lock        held for a moment, to change that file or to carry data
//! KEY.work        held for as long as someone fetches or installs for that server
//! KEY.unheld      the server was to be held, and is none that can be
//! KEY.displaced/  data that found no place in a new copy
//! copies/ID/      a copy; if no holding names it and nobody has it open, it is removed
//! ```

use std::{
    collections::HashSet,
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
};

use mcp_receipt_core::Hash;
use mcp_receipt_identity::{Registry, Spec};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    copy::{Copy, Site},
    data::{self, Original},
    error::{At, Error},
    files, image,
    order::Order,
};

/// In a copy: a server has run here since its data was last moved out.
const USED: &str = "used";
const UNHELD: &str = "unheld";

/// Where copies are kept.
#[derive(Clone, Debug)]
pub struct Store {
    folder: PathBuf,
}

/// Where one server's [`Holding`] is, or would be.
#[derive(Clone, Debug)]
pub struct Place {
    store: Store,
    /// Its files are this path with an extension.
    stem: PathBuf,
}

/// What is kept of one server. Copies go by their IDs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holding {
    /// The server's name.
    pub name: String,
    /// Whose server it is, in the caller's own terms.
    pub owner: String,
    /// What its config last asked for.
    pub order: Order,
    /// Whether it keeps running while a release waits.
    pub holds: bool,
    /// The copy that is started.
    pub running: Option<String>,
    /// The one to roll back to.
    pub previous: Option<String>,
    /// The one that was rolled back from.
    pub abandoned: Option<String>,
    /// The newest release, if that is none of those. It may have been rejected since.
    pub staged: Option<String>,
    /// What the registry was last asked for, and when, in microseconds since 1970.
    pub checked: Option<(Spec, u64)>,
    /// The release that was last reviewed.
    pub reviewed: Option<Hash>,
    /// The digest of what its last accepted session loaded besides the copy.
    pub surroundings: Option<Hash>,
    /// The digest of what a team's lock last said of it.
    pub lock: Option<Hash>,
    /// Whether it was last started under a lock, which then decides what runs.
    pub is_locked: bool,
    /// The copy that someone approved or rolled back to here, until a lock has it.
    pub chosen: Option<String>,
    /// Copies that are kept only until their data has been carried on.
    retired: Vec<String>,
}

impl Holding {
    /// With no copy yet.
    pub fn new(name: &str, owner: &str, order: &Order) -> Self {
        Self {
            name: name.to_owned(),
            owner: owner.to_owned(),
            order: order.clone(),
            holds: false,
            running: None,
            previous: None,
            abandoned: None,
            staged: None,
            checked: None,
            reviewed: None,
            surroundings: None,
            lock: None,
            is_locked: false,
            chosen: None,
            retired: Vec::new(),
        }
    }

    /// Whether the config asks for something that the registry was not asked for yet.
    pub fn is_asking(&self) -> bool {
        self.checked
            .as_ref()
            .is_none_or(|(spec, _)| *spec != self.order.spec)
    }

    /// Whether the config asks for something else than the registry was last asked for.
    pub fn asks_for_another(&self) -> bool {
        self.checked.is_some() && self.is_asking()
    }

    /// Whether a lock has put its own copy back in place of the chosen one, which is the previous one now.
    pub fn is_ahead(&self) -> bool {
        self.chosen.is_some() && self.chosen == self.previous
    }

    /// Makes `copy` the one that runs, and the one that ran the one to roll back to.
    pub fn advance_to(&mut self, copy: &Copy) {
        let mut older = vec![self.abandoned.take()];
        if let Some(before) = self.running.replace(copy.id()) {
            older.push(self.previous.replace(before));
        }
        self.retired.extend(older.into_iter().flatten());
        self.retired.retain(|id| *id != copy.id());
        self.previous.take_if(|id| *id == copy.id());
        self.staged = None;
        self.reviewed = None;
    }

    /// Gives up the running copy, which was altered, for `copy` or for none.
    pub fn replace_running(&mut self, copy: Option<&Copy>) {
        let altered = std::mem::replace(&mut self.running, copy.map(Copy::id));
        self.retired.extend(altered);
    }

    /// Returns to the previous copy.
    pub fn roll_back(&mut self) {
        self.retired.extend(self.abandoned.take());
        self.abandoned = std::mem::replace(&mut self.running, self.previous.take());
        self.chosen.clone_from(&self.running);
    }

    /// The copies that may have data for the running one.
    fn earlier(&self) -> impl Iterator<Item = &String> {
        self.retired
            .iter()
            .chain(&self.previous)
            .chain(&self.abandoned)
    }

    fn copies(&self) -> impl Iterator<Item = &String> {
        self.earlier().chain(&self.running).chain(&self.staged)
    }
}

impl Store {
    /// The store within `home`, which is made when something is first kept.
    pub fn within(home: &Path) -> Self {
        Self {
            folder: home.join("held"),
        }
    }

    /// The place of the server that `owner` knows as `name`.
    pub fn place(&self, owner: &str, name: &str) -> Place {
        let key = Hash::of_parts(&[owner.as_bytes(), b"\0", name.as_bytes()]).to_string();
        Place {
            store: self.clone(),
            stem: self.folder.join(&key[..16]),
        }
    }

    /// Every server that it keeps, by name.
    pub fn holdings(&self) -> Result<Vec<Holding>, Error> {
        let mut holdings: Vec<Holding> = self.read_all("json")?;
        holdings.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(holdings)
    }

    /// The owner and the name of each server that was to be held, and can't be.
    pub fn unheld(&self) -> Result<Vec<(String, String)>, Error> {
        self.read_all(UNHELD)
    }

    /// Adds a server to those, or takes it off.
    pub fn note_unheld(&self, owner: &str, name: &str, is_unheld: bool) -> Result<(), Error> {
        let path = self.place(owner, name).stem.with_extension(UNHELD);
        match (is_unheld, path.exists()) {
            (true, false) => {
                files::create_private_folder(&self.folder)?;
                files::write_json(&path, &(owner, name))
            }
            (false, true) => fs::remove_file(&path).at(&path),
            _ => Ok(()),
        }
    }

    /// None without an ID, or if that copy is gone.
    pub fn open(&self, id: &Option<String>) -> Result<Option<Copy>, Error> {
        match id {
            Some(id) => Copy::open(&self.copies().join(id)),
            None => Ok(None),
        }
    }

    /// Removes each copy that no holding names and nobody has open, such as what a killed process left.
    pub fn prune(&self, order: &Order) -> Result<(), Error> {
        let mut unused = Vec::new();
        for folder in list(&self.copies())? {
            if folder.is_dir()
                && let Some(lock) = lock_if_unused(&folder)?
            {
                unused.push((folder, lock));
            }
        }
        // Only now, since whoever made a copy names it before closing it.
        let holdings = self.holdings()?;
        let named: HashSet<&String> = holdings.iter().flat_map(Holding::copies).collect();
        unused.retain(|(folder, _)| !named.iter().any(|id| folder.ends_with(id)));
        for (folder, _lock) in unused {
            if order.spec.registry == Registry::Image
                && folder.join("tree").join(image::DESCRIPTION).exists()
            {
                image::let_go(order, &files::name_in(&self.copies(), &folder));
            }
            files::remove_folder(&folder)?;
            // Windows won't remove a file that is open.
            let _ = fs::remove_file(folder.with_extension("lock"));
        }
        Ok(())
    }

    pub(crate) fn new_site(&self) -> Result<Site, Error> {
        Site::create(&self.copies())
    }

    fn read_all<T: DeserializeOwned>(&self, extension: &str) -> Result<Vec<T>, Error> {
        let mut all = Vec::new();
        for path in list(&self.folder)? {
            if path.extension().is_some_and(|own| own == extension) {
                all.extend(files::read_json(&path)?);
            }
        }
        Ok(all)
    }

    fn copies(&self) -> PathBuf {
        self.folder.join("copies")
    }
}

impl Place {
    /// None if nothing is kept of the server.
    pub fn read(&self) -> Result<Option<Holding>, Error> {
        files::read_json(&self.stem.with_extension("json"))
    }

    /// Changes the holding, or else `fresh`, all at once. Returns it as it is then.
    pub fn change(
        &self,
        fresh: &Holding,
        edit: impl FnOnce(&mut Holding),
    ) -> Result<Holding, Error> {
        let _lock = self.lock("lock", || {})?;
        let before = self.read()?;
        let mut holding = before.clone().unwrap_or_else(|| fresh.clone());
        edit(&mut holding);
        if before.as_ref() != Some(&holding) {
            self.write(&holding)?;
        }
        Ok(holding)
    }

    /// Keeps others from fetching or installing for this server, until the file is dropped.
    /// If it has to wait for one of them, it calls `waiting` first.
    pub fn begin_work(&self, waiting: impl FnOnce()) -> Result<File, Error> {
        self.lock("work", waiting)
    }

    /// Opens the running copy, with all the data that the server left in earlier ones.
    pub fn open_running(&self) -> Result<Option<Copy>, Error> {
        let _lock = self.lock("lock", || {})?;
        let Some(mut holding) = self.read()? else {
            return Ok(None);
        };
        let Some(running) = self.store.open(&holding.running)? else {
            return Ok(None);
        };
        let mut emptied = Vec::new();
        for id in holding.earlier() {
            if self.carry_data(id, &running, &holding.order)? {
                emptied.push(id.clone());
            }
        }
        if holding.retired.iter().any(|id| emptied.contains(id)) {
            holding.retired.retain(|id| !emptied.contains(id));
            self.write(&holding)?;
        }
        let used = running.site.folder.join(USED);
        if !used.exists() {
            File::create(&used).at(&used)?;
        }
        Ok(Some(running))
    }

    /// The folder for files of the server's that found no place in a new copy. It exists only if there are any.
    pub fn displaced(&self) -> PathBuf {
        self.stem.with_extension("displaced")
    }

    /// Returns whether the copy `id` is left without data, and can get no more.
    fn carry_data(&self, id: &str, running: &Copy, order: &Order) -> Result<bool, Error> {
        let folder = self.store.copies().join(id);
        let used = folder.join(USED);
        if !used.exists() {
            return Ok(true);
        }
        let is_idle = lock_if_unused(&folder)?.is_some();
        let Some(earlier) = Copy::open(&folder)? else {
            return Ok(true);
        };
        let original = if is_idle {
            Original::Moves
        } else {
            Original::IsShared
        };
        let data = data::of_copy(&earlier, order)?;
        if earlier.check(order).is_err() {
            data::set_alterations_aside(&earlier, &data, &self.displaced())?;
        }
        if !data.is_empty() {
            data::note_departure(&earlier, &data)?;
        }
        data::carry(
            &data,
            &earlier.tree(),
            running,
            order,
            original,
            &self.displaced(),
        )?;
        if is_idle {
            fs::remove_file(&used).at(&used)?;
        }
        Ok(is_idle)
    }

    fn write(&self, holding: &Holding) -> Result<(), Error> {
        files::write_json(&self.stem.with_extension("json"), holding)
    }

    fn lock(&self, extension: &str, waiting: impl FnOnce()) -> Result<File, Error> {
        files::create_private_folder(&self.store.folder)?;
        let path = self.stem.with_extension(extension);
        let file = files::open_lock(&path)?;
        if file.try_lock().is_err() {
            waiting();
            file.lock().at(&path)?;
        }
        Ok(file)
    }
}

/// None while someone has the copy in `folder` open.
fn lock_if_unused(folder: &Path) -> Result<Option<File>, Error> {
    let path = folder.with_extension("lock");
    let lock = files::open_lock(&path)?;
    match lock.try_lock() {
        Ok(()) => Ok(Some(lock)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error).at(&path),
    }
}

fn list(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    if !folder.is_dir() {
        return Ok(Vec::new());
    }
    let entries = fs::read_dir(folder).at(folder)?;
    entries.map(|entry| Ok(entry.at(folder)?.path())).collect()
}
