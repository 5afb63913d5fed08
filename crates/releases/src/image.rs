//! A container engine keeps an image itself. A copy has its ID, and a description to compare.

use std::{collections::BTreeSet, fs, process::Command, time::Duration};

use mcp_receipt_core::Hash;
use serde_json::Value;

use crate::{
    copy::{Copy, Package, Resolution, Site},
    error::{At, Error},
    frozen::{Choice, Frozen},
    order::{Aim, Order, Target},
    process::run,
};

pub(crate) const DESCRIPTION: &str = "image.txt";
const SETTINGS: [&str; 8] = [
    "Entrypoint",
    "Cmd",
    "Env",
    "User",
    "WorkingDir",
    "Volumes",
    "ExposedPorts",
    "Labels",
];
const LOCAL_LIMIT: Duration = Duration::from_secs(60);

/// Pulls the image if `aim` asks for that. Pulling runs nothing.
pub(crate) fn resolve(order: &Order, aim: &Aim<'_>, site: &Site) -> Result<Resolution, Error> {
    let image = match aim.target {
        Target::Earlier {
            versions: [(_, id)],
            ..
        } => format!("sha256:{id}"),
        Target::Frozen(frozen) => pull_frozen(order, aim, frozen)?,
        _ => order.spec.packages.concat(),
    };
    let fields = match (aim.target, inspect(order, &image)) {
        (Target::Earlier { .. } | Target::Frozen(_), found) => found?,
        (Target::Usual, Ok(fields)) => fields,
        (_, Ok(fields)) if was_built_here(&fields) => fields,
        _ => {
            pull(order, aim, &image)?;
            inspect(order, &image)?
        }
    };
    let id = fields["Id"]
        .as_str()
        .unwrap_or_default()
        .trim_start_matches("sha256:");
    let id: Hash = id
        .parse()
        .map_err(|_| failed(order, "it gave no image ID"))?;

    fs::create_dir(site.tree()).at(&site.tree())?;
    let description = site.tree().join(DESCRIPTION);
    fs::write(&description, describe(order, &fields, id)).at(&description)?;
    let package = Package {
        name: order.spec.name(),
        version: id.to_string(),
        fingerprint: id.to_string(),
    };
    Ok(Resolution {
        packages: [package].into(),
        image: Some(id),
        ..Resolution::default()
    })
}

/// The image of `copy` as a lock names it, and what that can't promise.
pub(crate) fn freeze(order: &Order, copy: &Copy) -> Result<(Choice, Option<String>), Error> {
    let id = copy.record.resolution.image.unwrap_or_default();
    let fields = inspect(order, &format!("sha256:{id}"))?;
    let origins = fields["RepoDigests"].as_array().into_iter().flatten();
    let ours = format!("{}@", order.spec.name());
    let origins = origins
        .filter_map(Value::as_str)
        .filter(|origin| origin.contains(&ours));
    let manifests = origins.filter_map(|origin| Some(origin.split_once('@')?.1.to_owned()));
    let manifests = Vec::from_iter(BTreeSet::from_iter(manifests));
    let doubt = was_built_here(&fields).then(|| {
        "its image came from no registry, so each machine must have it already".to_owned()
    });
    Ok((Choice::Image { id, manifests }, doubt))
}

/// Returns the name under which the engine then has the image.
fn pull_frozen(order: &Order, aim: &Aim<'_>, frozen: &Frozen) -> Result<String, Error> {
    let mut failure = failed(
        order,
        "it lacks the locked image, which came from no registry",
    );
    let Choice::Image { id, manifests } = &frozen.resolution else {
        return Err(failure);
    };
    let by_id = format!("sha256:{id}");
    if inspect(order, &by_id).is_ok() {
        return Ok(by_id);
    }
    for manifest in manifests {
        let image = format!("{}@{manifest}", order.spec.name());
        match pull(order, aim, &image) {
            Ok(()) => return Ok(image),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

fn pull(order: &Order, aim: &Aim<'_>, image: &str) -> Result<(), Error> {
    let mut command = engine(order, &["pull"]);
    command.args(&order.spec.flags).arg(image);
    run(&mut command, aim.download_limit()).map(drop)
}

/// An image whose tag has moved on would be pruned as dangling.
pub(crate) fn keep(order: &Order, id: Hash, copy: &str) -> Result<(), Error> {
    let mut command = engine(order, &["tag", &format!("sha256:{id}"), &tag(copy)]);
    run(&mut command, LOCAL_LIMIT).map(drop)
}

/// Removes our tag, and with it the image if that has no other.
pub(crate) fn let_go(order: &Order, copy: &str) {
    // A tag that stays only takes room.
    let _ = run(&mut engine(order, &["rmi", &tag(copy)]), LOCAL_LIMIT);
}

fn tag(copy: &str) -> String {
    format!("localhost/mcp-receipt-held:{copy}")
}

fn inspect(order: &Order, image: &str) -> Result<Value, Error> {
    let text = run(
        &mut engine(order, &["image", "inspect", image]),
        LOCAL_LIMIT,
    )?;
    let mut images: Vec<Value> = serde_json::from_str(&text).unwrap_or_default();
    images
        .pop()
        .ok_or_else(|| failed(order, "it described no image"))
}

fn was_built_here(fields: &Value) -> bool {
    let origins = fields["RepoDigests"].as_array().into_iter().flatten();
    origins
        .filter_map(Value::as_str)
        .all(|origin| origin.starts_with("localhost/"))
}

/// Its settings, the steps that built it, and its layers, a line each.
fn describe(order: &Order, fields: &Value, id: Hash) -> String {
    let mut text = String::new();
    for setting in SETTINGS {
        match &fields["Config"][setting] {
            Value::Null => {}
            Value::Array(values) if setting == "Env" => {
                text.extend(values.iter().map(|value| format!("{setting} {value}\n")));
            }
            Value::Object(values) => {
                text.extend(
                    values
                        .iter()
                        .map(|(key, value)| format!("{setting} {key} {value}\n")),
                );
            }
            value => text += &format!("{setting} {value}\n"),
        }
    }
    let history = [
        "history",
        "--no-trunc",
        "--format={{.CreatedBy}}",
        &format!("sha256:{id}"),
    ];
    let steps = run(&mut engine(order, &history), LOCAL_LIMIT).unwrap_or_default();
    text.extend(steps.lines().rev().map(|step| format!("Step {step}\n")));
    let layers = fields["RootFS"]["Layers"].as_array().into_iter().flatten();
    text.extend(layers.map(|layer| format!("Layer {layer}\n")));
    text
}

fn engine(order: &Order, words: &[&str]) -> Command {
    let mut command = order.manager_in(&order.folder_or_any());
    command.args(&order.spec.runtime_flags).args(words);
    command
}

fn failed(order: &Order, said: &str) -> Error {
    Error::Failed {
        program: order.manager.display().to_string(),
        said: said.to_owned(),
    }
}
