//! `docker run` and `podman run`: the image's ID is the digest of its code, and is what gets run.

use std::ffi::OsString;

use mcp_receipt_core::{Hash, Part, PartKind};

use super::{
    Layer, Plan,
    flags::{self, Flag, Short, among},
    package_command::{Asked, Registry, Spec, repository},
};
use crate::{Error, launch::Launch, survey::Root};

/// Every other flag takes a value.
const SWITCHES: &str = "-d -D -i -P -q -t --debug --detach --disable-content-trust --env-host --help --http-proxy \
    --init --interactive --no-healthcheck --no-hostname --no-hosts --noout --oom-kill-disable --passwd --privileged \
    --publish-all --quiet --read-only --read-only-tmpfs --remote --replace --rm --rmi --rootfs --sig-proxy --syslog \
    --tls --tls-verify --tlsverify --transient-store --tty --unsetenv-all --use-api-socket";

/// The arguments of an engine's `run`.
struct Run {
    global: Vec<Flag>,
    flags: Vec<Flag>,
    image: String,
    own_args: Vec<OsString>,
}

impl Run {
    fn read(args: &[OsString]) -> Option<Self> {
        let split = |args| flags::split(args, Short::Clustered, |name| !among(SWITCHES, name), "");
        let (global, rest) = split(args);
        let (flags, rest) = match rest {
            [run, rest @ ..] if run == "run" => split(rest),
            [container, run, rest @ ..] if container == "container" && run == "run" => split(rest),
            _ => return None,
        };
        if flags.iter().any(|flag| flag.is("--rootfs")) {
            return None;
        }
        let (image, own_args) = rest.split_first()?;
        Some(Self {
            global,
            flags,
            image: image.to_string_lossy().into_owned(),
            own_args: own_args.to_vec(),
        })
    }

    fn pull_flags(&self) -> Vec<Flag> {
        let flags = self.flags.iter();
        flags
            .filter(|flag| flag.is("--platform --tls-verify --authfile"))
            .cloned()
            .collect()
    }
}

pub(super) fn spec(launch: &Launch) -> Option<Asked> {
    let run = Run::read(&launch.args)?;
    let spec = Spec {
        registry: Registry::Image,
        flags: flags::texts(&run.pull_flags()),
        runtime_flags: flags::texts(&run.global),
        packages: vec![run.image],
        program: None,
    };
    Some((spec, run.own_args))
}

/// Runs the image `held`, or else the one that the command names.
pub(super) fn resolve_as(plan: &mut Plan, held: Option<Part>) -> Result<Layer, Error> {
    let Some(mut run) = Run::read(&plan.launch.args) else {
        return Ok(Layer::Opaque);
    };
    let id = match &held {
        Some(image) => format!("sha256:{}", image.digest),
        None => image_id(&plan.launch, &run)?,
    };
    let digest: Hash = id
        .trim_start_matches("sha256:")
        .parse()
        .map_err(|_| plan.launch.unresolved("it gave no image ID"))?;

    run.flags.retain(|flag| !flag.is("--pull"));
    plan.launch.args = [
        engine_args(&run.global, &["run"], &run.flags),
        vec![id.into()],
        run.own_args.clone(),
    ]
    .concat();
    plan.note_arguments(&[flags::words(&run.flags), run.own_args].concat());
    let image = held.unwrap_or(Part {
        name: repository(&run.image).to_owned(),
        version: String::new(),
        digest,
        kind: PartKind::Image,
    });
    plan.roots.insert(0, Root::Image(image));
    Ok(Layer::Last)
}

/// Asks the engine for the image's ID, and pulls the image if `run` would have.
fn image_id(launch: &Launch, run: &Run) -> Result<String, Error> {
    let on_image = |subcommand: &[&str], flags: &[Flag]| {
        let mut args = engine_args(&run.global, subcommand, flags);
        args.push(run.image.as_str().into());
        launch.output(&args)
    };
    let inspect = || on_image(&["image", "inspect", "--format", "{{.Id}}"], &[]);
    let pull = || {
        on_image(&["pull"], &run.pull_flags())?;
        inspect()
    };
    let policy = run.flags.iter().rfind(|flag| flag.is("--pull"));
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
