//! From an order to a copy, and from that to one that is installed, whichever the registry.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    time::Duration,
};

use mcp_receipt_core::{Hash, PartKind};
use mcp_receipt_identity::{Identity, Registry, Tree, identify_tree};
use mcp_receipt_platform::RealPath;

use crate::{
    copy::{Copy, Package, Record, Resolution},
    data::{self, Original},
    error::Error,
    files,
    frozen::Frozen,
    image, npm,
    order::{Aim, Order, Target},
    process::QUESTION_LIMIT,
    store::{Place, Store},
    uv,
};

/// Some install scripts compile, or download a browser.
const INSTALL_LIMIT: Duration = Duration::from_secs(30 * 60);

/// The release that answers an order. It may not be downloaded yet.
#[derive(Debug)]
pub struct Resolved {
    copy: Copy,
    order: Order,
    download_limit: Duration,
}

/// Asks the registry which release answers `order`. Nothing of that runs.
pub fn resolve(store: &Store, order: &Order, aim: &Aim<'_>) -> Result<Resolved, Error> {
    let order = &mut order.clone();
    if let Target::Frozen(frozen) = aim.target {
        order.spec.packages.clone_from(&frozen.packages);
    }
    let site = store.new_site()?;
    let resolution = match order.spec.registry {
        Registry::Npm => Resolution {
            packages: npm::resolve(order, aim, &site)?,
            ..Resolution::default()
        },
        Registry::Python => uv::fetch(order, aim, &site)?,
        Registry::Image => image::resolve(order, aim, &site)?,
    };
    let record = Record::new(order, resolution);
    let mut copy = Copy { site, record };
    note_python_packages(&mut copy, order)?;
    if let Target::Frozen(frozen) = aim.target {
        copy.note_origin(frozen)?;
    }
    Ok(Resolved {
        copy,
        order: order.clone(),
        download_limit: aim.download_limit(),
    })
}

impl Resolved {
    /// Whether `other` has all of it, byte for byte, and starts the same program.
    pub fn is_same_as(&self, other: &Copy) -> bool {
        self.starts_as(other) && self.copy.packages().is_subset(other.packages())
    }

    /// The same for the packages that the order names. npx looks at no others.
    pub fn has_same_top_as(&self, other: &Copy) -> bool {
        let spec = &self.order.spec;
        let is_named = |package: &&Package| {
            spec.packages
                .iter()
                .any(|own| spec.name_of(own) == package.name)
        };
        let mut top = self.copy.packages().iter().filter(is_named);
        self.starts_as(other) && top.all(|package| other.packages().contains(package))
    }

    /// Whether it is a step forward from `other`: its main package is no older, and some package is new to it.
    pub fn is_newer_than(&self, other: &Copy) -> bool {
        let is_older = |package: &Package| {
            let mut same_name = other
                .packages()
                .iter()
                .filter(|own| own.name == package.name);
            same_name.any(|own| numbers(&own.version) > numbers(&package.version))
        };
        let main = self.order.spec.name();
        let differing = Vec::from_iter(self.copy.packages().difference(other.packages()));
        self.order.spec.registry == Registry::Image
            || !differing
                .iter()
                .any(|package| package.name == main && is_older(package))
                && differing.iter().any(|package| !is_older(package))
    }

    /// Downloads it. Nothing of it runs.
    pub fn fetch(self) -> Result<Copy, Error> {
        let Self {
            mut copy, order, ..
        } = self;
        if order.spec.registry == Registry::Npm {
            // `install` would mend a lockfile that doesn't fit, with packages that nobody pinned.
            let subcommand = if copy.is_from_a_lock() {
                "ci"
            } else {
                "install"
            };
            npm::download(&order, &copy.tree(), subcommand, self.download_limit)?;
        }
        if let Some(id) = copy.record.resolution.image {
            image::keep(&order, id, &copy.id())?;
        }
        copy.record.is_installed = !has_steps_left(&copy)?;
        copy.seal(&order, &[])?;
        Ok(copy)
    }

    fn starts_as(&self, other: &Copy) -> bool {
        let spec = &self.order.spec;
        spec.name() == other.spec().name() && spec.program == other.spec().program
    }
}

/// Runs the scripts and builds of `staged` in a second copy, so that a failure leaves it as it was.
pub fn install(store: &Store, order: &Order, staged: Copy) -> Result<Copy, Error> {
    if staged.record.is_installed {
        return Ok(staged);
    }
    staged.check_every_file(order)?;
    let site = store.new_site()?;
    files::copy_folder(&staged.site.folder, &site.folder)?;
    let record = staged.record.clone();
    match record.spec.registry {
        Registry::Python => uv::build(order, &site, &staged, INSTALL_LIMIT)?,
        _ => npm::run_scripts(order, &site.tree(), INSTALL_LIMIT)?,
    }
    let mut copy = Copy { site, record };
    copy.record.is_installed = true;
    note_python_packages(&mut copy, order)?;
    copy.seal(order, &[])?;
    Ok(copy)
}

/// The release in `copy` as a lock names it, and what that can't promise. Nothing of it runs.
pub fn freeze(
    store: &Store,
    order: &Order,
    copy: &Copy,
    limit: Duration,
) -> Result<(Frozen, Option<String>), Error> {
    copy.check(order)?;
    let mut aim = Aim {
        target: Target::Newest,
        python: copy.python(),
        limit,
    };
    let (resolution, doubt) = match copy.spec().registry {
        Registry::Npm => (npm::freeze(&copy.tree())?, None),
        Registry::Python => uv::freeze(order, &aim, &store.new_site()?, copy)?,
        Registry::Image => image::freeze(order, copy)?,
    };
    let frozen = Frozen {
        packages: copy.spec().packages.clone(),
        resolution,
    };
    let unlockable = |why: String| Error::Unlockable(copy.label().to_owned(), why);
    if let Some(package) = frozen.first_unpinned() {
        return Err(unlockable(format!("no hash pins {package}")));
    }

    // The hashes may be of other bytes than were approved, so the lock is tried out.
    aim.target = Target::Frozen(&frozen);
    let fresh = resolve(store, order, &aim)?.fetch()?;
    let may_be_from_npx = !fresh.is_installed()
        && copy.spec().registry == Registry::Npm
        && copy.fetched() == copy.digest();
    if fresh.fetched() != copy.fetched() && !may_be_from_npx {
        let why = "the registry now has OTHER BYTES for it; see `mcp-receipt update`";
        return Err(unlockable(why.to_owned()));
    }
    copy.note_origin(&frozen)?;
    Ok((frozen, doubt))
}

/// Copies what npx has installed for `order`, with its data, if `is_wanted` accepts its digest.
pub fn adopt_from_npx(
    store: &Store,
    order: &Order,
    is_wanted: impl Fn(Hash) -> bool,
) -> Result<Option<Copy>, Error> {
    let Some((root, identity)) = found_in_npx(order) else {
        return Ok(None);
    };
    if !is_wanted(identity.manifest().digest()) {
        return Ok(None);
    }
    let site = store.new_site()?;
    files::copy_folder(&root, &site.tree())?;
    let resolution = Resolution {
        packages: npm::locked_packages(&site.tree())?.into_values().collect(),
        ..Resolution::default()
    };
    let mut record = Record::new(order, resolution);
    record.is_installed = true;
    let mut copy = Copy { site, record };
    let data = data::of_launcher(Registry::Npm, &root, &identity)?;
    copy.seal(
        order,
        &Vec::from_iter(data.into_iter().map(|(name, _)| name)),
    )?;
    // npx may have upgraded it meanwhile.
    Ok(is_wanted(copy.digest()).then_some(copy))
}

/// Gives a server's first copy the data that it kept while its launcher ran it.
pub fn bring_data_from_launcher(place: &Place, order: &Order, copy: &Copy) -> Result<(), Error> {
    let roots = match order.spec.registry {
        Registry::Npm => Vec::from_iter(npm::npx_folder(order)),
        Registry::Python => uv::uvx_folders(order, QUESTION_LIMIT),
        Registry::Image => Vec::new(),
    };
    for root in roots {
        let Some(identity) = identify_at(&root, order, copy.python()) else {
            continue;
        };
        let data = data::of_launcher(order.spec.registry, &root, &identity)?;
        let root = root.real_path().unwrap_or(root);
        data::carry(
            &data,
            &root,
            copy,
            order,
            Original::Stays,
            &place.displaced(),
        )?;
    }
    Ok(())
}

/// Whether npx would start the server without installing anything.
pub fn npx_has(order: &Order) -> bool {
    order.spec.registry == Registry::Npm && npm::npx_has(order)
}

/// Whether the launcher would take a package that the user has installed, and fetch nothing.
pub fn is_installed_elsewhere(order: &Order) -> bool {
    match order.spec.registry {
        _ if !order.spec.takes_installed => false,
        Registry::Npm => npm::is_installed_elsewhere(order),
        Registry::Python => uv::is_installed_elsewhere(order, QUESTION_LIMIT),
        Registry::Image => false,
    }
}

fn found_in_npx(order: &Order) -> Option<(PathBuf, Identity)> {
    if order.spec.registry != Registry::Npm {
        return None;
    }
    let root = npm::npx_folder(order)?;
    let identity = identify_at(&root, order, None)?;
    Some((root, identity))
}

fn identify_at(root: &Path, order: &Order, python: Option<&Path>) -> Option<Identity> {
    let tree = Tree {
        root,
        spec: &order.spec,
        python,
        image: None,
        sources: &[],
    };
    identify_tree(tree, None, &order.options()).ok()
}

fn has_steps_left(copy: &Copy) -> Result<bool, Error> {
    if copy.spec().registry != Registry::Npm {
        return Ok(copy.is_source());
    }
    let root = copy.tree();
    let folders = npm::package_folders(&root)?;
    Ok(folders
        .iter()
        .any(|folder| !npm::install_scripts(&root.join(folder)).is_empty()))
}

/// uv says nothing of a package's bytes, so their digest is its fingerprint.
fn note_python_packages(copy: &mut Copy, order: &Order) -> Result<(), Error> {
    if copy.spec().registry != Registry::Python {
        return Ok(());
    }
    let identity = copy.identify(order)?;
    let parts = identity.manifest().parts.iter();
    let packages = parts
        .filter(|part| part.kind == PartKind::Package)
        .map(|part| Package {
            name: part.name.clone(),
            version: part.version.clone(),
            fingerprint: part.digest.to_string(),
        });
    copy.record
        .resolution
        .packages
        .extend(BTreeSet::from_iter(packages));
    Ok(())
}

/// The leading numbers of a version, by which npm's and Python's both sort.
fn numbers(version: &str) -> Vec<u64> {
    let release = version
        .split(|c: char| !c.is_ascii_digit() && c != '.')
        .next();
    release
        .unwrap_or_default()
        .split('.')
        .map_while(|number| number.parse().ok())
        .collect()
}
