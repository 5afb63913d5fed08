//! `docker run` and `podman run`: the image's ID is the digest of its code, and is what gets run.

use std::ffi::OsString;

use mcp_receipt_core::{Hash, Part, PartKind};

use super::{
    Layer, Plan,
    flags::{self, Flag, Short, among},
};
use crate::{Error, launch::Launch, survey::Root};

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
    if flags.iter().any(|flag| flag.is("--rootfs")) {
        return Ok(Layer::Opaque);
    }
    let Some((image, own_args)) = rest.split_first() else {
        return Ok(Layer::Opaque);
    };
    let image = image.to_string_lossy();
    let id = image_id(&plan.launch, &global, &flags, &image)?;
    let digest: Hash = id
        .trim_start_matches("sha256:")
        .parse()
        .map_err(|_| plan.launch.unresolved("it gave no image ID"))?;

    flags.retain(|flag| !flag.is("--pull"));
    plan.launch.args = [
        engine_args(&global, &["run"], &flags),
        vec![id.into()],
        own_args.to_vec(),
    ]
    .concat();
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

/// Asks the engine for the image's ID, and pulls the image if `run` would have.
fn image_id(
    launch: &Launch,
    global: &[Flag],
    flags: &[Flag],
    image: &str,
) -> Result<String, Error> {
    let on_image = |subcommand: &[&str], flags: &[Flag]| {
        let mut args = engine_args(global, subcommand, flags);
        args.push(image.into());
        launch.output(&args)
    };
    let inspect = || on_image(&["image", "inspect", "--format", "{{.Id}}"], &[]);
    let for_pull: Vec<Flag> = flags
        .iter()
        .filter(|flag| flag.is("--platform --tls-verify --authfile"))
        .cloned()
        .collect();
    let pull = || {
        on_image(&["pull"], &for_pull)?;
        inspect()
    };
    let policy = flags.iter().rfind(|flag| flag.is("--pull"));
    match policy.and_then(|flag| flag.value.as_deref()) {
        Some("always") => pull(),
        Some("newer") => pull().or_else(|_| inspect()),
        Some("never") => inspect(),
        _ => inspect().or_else(|_| pull()),
    }
}

fn engine_args(global: &[Flag], subcommand: &[&str], flags: &[Flag]) -> Vec<OsString> {
    let mut args = flags::words(global);
    args.extend(subcommand.iter().map(OsString::from));
    args.extend(flags::words(flags));
    args
}

/// An image's name without its tag and digest.
fn repository(image: &str) -> &str {
    let image = image.split('@').next().unwrap_or(image);
    image
        .rsplit_once(':')
        .filter(|(_, tag)| !tag.contains('/'))
        .map_or(image, |(repository, _)| repository)
}
