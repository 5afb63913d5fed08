//! `docker run` and `podman run`: the image's ID is the digest of its code, and is what gets run.

use std::ffi::OsString;

use mcp_receipt_core::{Hash, Part, PartKind};

use super::{
    Layer, Plan,
    container_code::{self, Mounted},
    flag_tables::{ENGINE, ENGINE_RUN},
    flags::{self, Flag, Short, Unread, among},
    package_command::{Asked, Registry, Spec, repository},
};
use crate::{Error, launch::Launch, survey::Root};

/// What `run` and `pull` both take.
const FOR_PULLING: &str = "--arch --authfile --cert-dir --creds --decryption-key --os --platform --retry \
    --retry-delay --tls-verify --variant";

/// Before an image's name, these tell podman to load it from somewhere else than its store.
const TRANSPORTS: [&str; 7] = [
    "containers-storage:",
    "dir:",
    "docker-archive:",
    "docker-daemon:",
    "docker://",
    "oci-archive:",
    "oci:",
];

/// The arguments of an engine's `run`.
struct Run {
    global: Vec<Flag>,
    flags: Vec<Flag>,
    image: String,
    own_args: Vec<OsString>,
}

impl Run {
    fn read(args: &[OsString]) -> Result<Self, Unread> {
        let (mut global, rest) = ENGINE.split(args)?;
        let rest = match rest {
            [run, rest @ ..] if run == "run" => rest,
            [container, run, rest @ ..] if container == "container" && run == "run" => rest,
            _ => return Err(Unread::OtherUse),
        };
        let (flags, rest) = flags::split(rest, Short::Clustered, takes_value_after_run, "");
        // podman takes its global flags here too.
        let (flags, late): (Vec<Flag>, Vec<Flag>) = flags
            .into_iter()
            .partition(|flag| ENGINE_RUN.has(&flag.name));
        if !late.iter().all(|flag| ENGINE.has(&flag.name)) {
            return Err(Unread::UnknownFlag);
        }
        global.extend(late);
        let (image, own_args) = rest.split_first().ok_or(Unread::OtherUse)?;
        let image = image.to_string_lossy().into_owned();
        let has_transport = TRANSPORTS
            .iter()
            .any(|transport| image.starts_with(transport));
        if has_transport || flags.iter().any(|flag| flag.is("--rootfs")) {
            return Err(Unread::OtherUse);
        }
        Ok(Self {
            global,
            flags,
            image,
            own_args: own_args.to_vec(),
        })
    }

    fn entrypoint(&self) -> Option<&str> {
        flags::value_of(&self.flags, "--entrypoint")
    }

    /// As much of the container's command as these arguments give.
    fn command_line(&self) -> String {
        let own_args = self.own_args.join(" ".as_ref());
        format!(
            "{} {}",
            self.entrypoint().unwrap_or_default(),
            own_args.display()
        )
    }

    /// Whether these arguments have the container run code that is not the image's.
    fn brings_code(&self) -> bool {
        let line = self.command_line();
        container_code::fetches(&line) || container_code::has_inline_code(&line)
    }

    fn pull_flags(&self) -> Vec<Flag> {
        let flags = self.flags.iter();
        flags.filter(|flag| flag.is(FOR_PULLING)).cloned().collect()
    }
}

pub(super) fn spec(launch: &Launch) -> Option<Asked> {
    let run = Run::read(&launch.args).ok()?;
    if run.brings_code() || container_code::mounted(&run.flags, &launch.folder) == Mounted::Code {
        return None;
    }
    let spec = Spec {
        registry: Registry::Image,
        flags: flags::texts(&run.pull_flags()),
        runtime_flags: flags::texts(&run.global),
        packages: vec![run.image],
        program: None,
        takes_installed: false,
    };
    Some((spec, run.own_args))
}

/// Runs the image `held`, or else the one that the command names.
pub(super) fn resolve_as(plan: &mut Plan, held: Option<Part>) -> Result<Layer, Error> {
    let mut run = match Run::read(&plan.launch.args) {
        Ok(run) => run,
        Err(unread) => return Ok(plan.leave(unread)),
    };
    let id = match &held {
        Some(image) => format!("sha256:{}", image.digest),
        None => image_id(&plan.launch, &run)?,
    };
    let digest: Hash = id
        .trim_start_matches("sha256:")
        .parse()
        .map_err(|_| plan.launch.unresolved("it gave no image ID"))?;

    let image_fetches =
        held.is_none() && container_code::fetches(&whole_command(&plan.launch, &run, &id)?);
    if image_fetches || run.brings_code() {
        plan.partial
            .insert("the container's command may run code that is not in its image".to_owned());
    }
    note_mounts(plan, &run);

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

fn takes_value_after_run(name: &str) -> bool {
    let table = if ENGINE_RUN.has(name) {
        ENGINE_RUN
    } else {
        ENGINE
    };
    among(table.with_value, name)
}

fn note_mounts(plan: &mut Plan, run: &Run) {
    let reason = match container_code::mounted(&run.flags, &plan.launch.folder) {
        Mounted::Data => return,
        Mounted::Unknown => "a mount of the container can't be searched, and may hold code",
        Mounted::Code => "code is mounted into the container",
    };
    plan.partial.insert(reason.to_owned());
}

/// The container's command, with what the image `id` adds to it.
fn whole_command(launch: &Launch, run: &Run, id: &str) -> Result<String, Error> {
    if run.entrypoint().is_some() {
        return Ok(run.command_line());
    }
    let format = "[{{json .Config.Entrypoint}},{{json .Config.Cmd}}]";
    let args = engine_args(
        &run.global,
        &["image", "inspect", "--format", format, id],
        &[],
    );
    let (entrypoint, default_args): (Option<Vec<String>>, Option<Vec<String>>) =
        serde_json::from_str(&launch.output(&args)?).unwrap_or_default();
    let args = if run.own_args.is_empty() {
        default_args.unwrap_or_default().join(" ")
    } else {
        run.command_line()
    };
    Ok(format!(
        "{} {args}",
        entrypoint.unwrap_or_default().join(" ")
    ))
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
    match flags::value_of(&run.flags, "--pull") {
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
