//! `npx` and `npm exec`: npm installs, and tells us the environment that it would start the server in.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    path::{Path, PathBuf},
};

use super::{
    Layer, Plan,
    flags::{self, Flag, Short, among},
};
use crate::{
    Error,
    launch::{ANSWER, Launch},
    survey::{PackageJson, Root},
};

const PACKAGE: &str = "-p --package";
const WITH_VALUE: &str = "-p --package -c --call -C --prefix -w --workspace --allow-scripts --before --cache \
    --cafile --globalconfig --https-proxy --include --loglevel --min-release-age --node-options --noproxy --omit \
    --proxy --registry --script-shell --shell --tag --userconfig";

pub(super) fn peel(plan: &mut Plan) -> Result<Layer, Error> {
    let launch = &mut plan.launch;
    let mut args = launch.args.clone();
    let mut own: Vec<OsString> = Vec::new();
    if launch.stem() == "npm" {
        // Without `--`, npm takes every flag for itself, wherever it stands.
        let separator = args.iter().position(|word| word == "--");
        let is_plain = separator.is_some()
            || !args
                .iter()
                .skip_while(|word| is_flag(word) || *word == "exec" || *word == "x")
                .any(is_flag);
        if !is_plain
            || !args
                .first()
                .is_some_and(|word| word == "exec" || word == "x")
        {
            return Ok(Layer::Opaque);
        }
        separator.into_iter().for_each(|at| drop(args.remove(at)));
        own.push(args.remove(0));
    }
    let (flags, rest) = flags::split(
        &args,
        Short::Whole,
        |name| among(WITH_VALUE, name) || name.ends_with(":registry"),
        "",
    );
    let changes_meaning = flags
        .iter()
        .any(|flag| flag.is("-c --call -w --workspace --workspaces"));
    let Some((target, server_args)) = rest.split_first().filter(|_| !changes_meaning) else {
        return Ok(Layer::Opaque);
    };
    let target = target.to_string_lossy().into_owned();
    own.extend(flags::words(&flags));

    let packages: Vec<&str> = flags
        .iter()
        .filter(|flag| flag.is(PACKAGE))
        .filter_map(|flag: &Flag| flag.value.as_deref())
        .collect();
    let program = if !packages.is_empty() {
        enter_environment(launch, own)?;
        launch.which(&target)?
    } else if let Some(installed) = already_installed(launch, &own, &target)? {
        installed
    } else {
        own.push(format!("--package={target}").into());
        enter_environment(launch, own)?;
        let bin = default_bin(launch, &target).ok_or_else(|| {
            launch.unresolved(format!(
                "{target} has no one program to run; name one after `-p {target}`"
            ))
        })?;
        launch.which(bin)?
    };
    if packages.is_empty() {
        launch.unset("npm_config_package");
    }
    launch.set("npm_lifecycle_script", crate::file_name(&program));

    plan.roots.extend(npx_folder(launch).map(Root::NodeTree));
    plan.roots.extend(
        packages
            .iter()
            .filter_map(|spec| package_name(spec))
            .map(|name| Root::NodeImport(program.with_file_name(""), name.to_owned())),
    );
    launch.become_command(
        [program.into()]
            .into_iter()
            .chain(server_args.iter().cloned())
            .collect(),
    );
    Ok(Layer::Peeled)
}

fn is_flag(word: &OsString) -> bool {
    word.as_encoded_bytes().starts_with(b"-")
}

fn enter_environment(launch: &mut Launch, mut args: Vec<OsString>) -> Result<(), Error> {
    args.push(format!(r#"--call=node -p "'{ANSWER}'+JSON.stringify(process.env)""#).into());
    let (environment, _) = launch.ask::<BTreeMap<String, String>>(&args)?;
    launch.adopt(environment);
    // An `npx` that the server runs would take it as its own.
    launch.unset("npm_config_call");
    Ok(())
}

/// Given a bare name, npx first tries the project's own programs, then local ones, then global ones.
fn already_installed(
    launch: &mut Launch,
    own: &[OsString],
    name: &str,
) -> Result<Option<PathBuf>, Error> {
    if name.contains(['/', '\\', '@', ':']) {
        return Ok(None);
    }
    let project = launch
        .folder
        .ancestors()
        .find(|folder| folder.join("package.json").is_file());
    let own_program = project
        .and_then(|project| Some(project.join(PackageJson::read(project).bins().remove(name)?)));
    let local = || {
        launch.folder.ancestors().find_map(|folder| {
            launch
                .which(folder.join("node_modules/.bin").join(name))
                .ok()
        })
    };
    let found = own_program.or_else(local);
    if found.is_none() && launch.which(name).is_err() {
        return Ok(None);
    }
    let mut entered = launch.clone();
    enter_environment(&mut entered, own.to_vec())?;
    let prefix = entered.var(if cfg!(windows) {
        "NPM_CONFIG_GLOBAL_PREFIX"
    } else {
        "npm_config_global_prefix"
    });
    let global = || {
        entered
            .which(
                Path::new(prefix?)
                    .join(if cfg!(windows) { "" } else { "bin" })
                    .join(name),
            )
            .ok()
    };
    let found = found.or_else(global);
    if found.is_some() {
        *launch = entered;
    }
    Ok(found)
}

/// npm's rule: the package's only program, or else the one that is named as the package is.
fn default_bin(launch: &Launch, spec: &str) -> Option<String> {
    let only_dependency = || {
        PackageJson::read(npx_folder(launch)?.parent()?)
            .dependencies
            .into_keys()
            .next()
    };
    let name = package_name(spec)
        .map(str::to_owned)
        .or_else(only_dependency)?;
    let folder = module_folders(launch)
        .map(|modules| modules.join(&name))
        .find(|folder| folder.is_dir())?;
    let package = PackageJson::read(&folder);
    let bins = package.bins();
    let unscoped = package.name.rsplit('/').next()?;
    let is_alias = bins.values().all(|file| Some(file) == bins.values().next());
    bins.contains_key(unscoped)
        .then(|| unscoped.to_owned())
        .or_else(|| bins.keys().next().filter(|_| is_alias).cloned())
}

/// The name in `name@version`; none for a URL, a path or a repository.
fn package_name(spec: &str) -> Option<&str> {
    let name = &spec[..spec
        .char_indices()
        .skip(1)
        .find(|(_, c)| *c == '@')
        .map_or(spec.len(), |(at, _)| at)];
    let is_name = name.matches('/').count() == usize::from(name.starts_with('@'))
        && !name.contains([':', '\\']);
    (is_name && !name.starts_with('.') && !name.ends_with(".tgz") && !name.ends_with(".tar.gz"))
        .then_some(name)
}

/// The `node_modules` folders whose programs npm put on PATH, nearest first.
fn module_folders(launch: &Launch) -> impl Iterator<Item = PathBuf> + '_ {
    let path = launch.var("PATH").into_iter().flat_map(env::split_paths);
    path.take_while(|bin| bin.ends_with("node_modules/.bin"))
        .filter_map(|bin| bin.parent().map(Path::to_owned))
}

/// The folder that npx installed into, unless all was installed already.
fn npx_folder(launch: &Launch) -> Option<PathBuf> {
    module_folders(launch).next().filter(|modules| {
        modules
            .ancestors()
            .nth(2)
            .is_some_and(|cache| cache.ends_with("_npx"))
    })
}

#[cfg(test)]
mod tests {
    use super::package_name;

    #[test]
    fn only_a_registry_spec_has_a_name() {
        assert_eq!(
            ["a", "a@latest", "@s/a", "@s/a@^1"].map(package_name),
            ["a", "a", "@s/a", "@s/a"].map(Some)
        );
        assert_eq!(
            [
                "./a",
                ".",
                "user/repo",
                "github:u/r",
                "a.tgz",
                "https://x/a"
            ]
            .map(package_name),
            [None; 6]
        );
    }
}
