//! `docker run` and `podman run`: the image's ID is the digest of its code, and is what gets run.

use std::ffi::OsString;

use mcp_receipt_core::{Hash, Part, PartKind};

use super::{
    Layer, Plan,
    flags::{self, Flag, Short, among},
};
use crate::{Error, survey::Root};

/// Every other flag takes a value.
const SWITCHES: &str = "-d -D -i -P -q -t --debug --detach --disable-content-trust --env-host --help --http-proxy \
    --init --interactive --no-healthcheck --no-hostname --no-hosts --noout --oom-kill-disable --passwd --privileged \
    --publish-all --quiet --read-only --read-only-tmpfs --remote --replace --rm --rmi --rootfs --sig-proxy --syslog \
    --tls --tls-verify --tlsverify --transient-store --tty --unsetenv-all --use-api-socket";

pub(super) fn resolve(plan: &mut Plan) -> Result<Layer, Error> {
    let args = plan.launch.args.clone();
    let split = |args| flags::split(args, Short::Clustered, |name| !among(SWITCHES, name), "");
    let (global, rest) = split(&args);
    let (mut flags, rest) = match rest {
        [run, rest @ ..] if run == "run" => split(rest),
        [container, run, rest @ ..] if container == "container" && run == "run" => split(rest),
        _ => return Ok(Layer::Opaque),
    };
    let Some((image, own_args)) = rest
        .split_first()
        .filter(|_| !flags.iter().any(|flag| flag.is("--rootfs")))
    else {
        return Ok(Layer::Opaque);
    };
    let image = image.to_string_lossy();
    let engine = |words: &[&str], flags: &[Flag]| -> Vec<OsString> {
        flags::words(&global)
            .into_iter()
            .chain(words.iter().map(OsString::from))
            .chain(flags::words(flags))
            .collect()
    };
    let on_image = |words: &[&str], flags: &[Flag]| {
        plan.launch
            .output(&[engine(words, flags), vec![image.as_ref().into()]].concat())
    };
    let inspect = || on_image(&["image", "inspect", "--format", "{{.Id}}"], &[]);
    let for_pull: Vec<Flag> = flags
        .iter()
        .filter(|flag| flag.is("--platform --tls-verify --authfile"))
        .cloned()
        .collect();
    let pull = || on_image(&["pull"], &for_pull).and_then(|_| inspect());
    let id = match flags
        .iter()
        .rfind(|flag| flag.is("--pull"))
        .and_then(|flag| flag.value.as_deref())
    {
        Some("always") => pull()?,
        Some("newer") => pull().or_else(|_| inspect())?,
        Some("never") => inspect()?,
        _ => inspect().or_else(|_| pull())?,
    };
    let digest: Hash = id
        .trim_start_matches("sha256:")
        .parse()
        .map_err(|_| plan.launch.unresolved("it gave no image ID"))?;

    flags.retain(|flag| !flag.is("--pull"));
    plan.launch.args = [engine(&["run"], &flags), vec![id.into()], own_args.to_vec()].concat();
    plan.note_arguments(&[flags::words(&flags), own_args.to_vec()].concat());
    plan.roots.insert(
        0,
        Root::Image(Part {
            name: repository(&image).to_owned(),
            version: String::new(),
            digest,
            kind: PartKind::Image,
        }),
    );
    Ok(Layer::Last)
}

/// An image's name without its tag and digest.
fn repository(image: &str) -> &str {
    let image = image.split('@').next().unwrap_or(image);
    image
        .rsplit_once(':')
        .filter(|(_, tag)| !tag.contains('/'))
        .map_or(image, |(repository, _)| repository)
}
