//! Commands that are read without being started, and trees that stand in for their launchers.
#![allow(clippy::unwrap_used)]

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use mcp_receipt_identity::{Options, PackageCommand, package_command};

/// A folder that holds only these files.
fn folder_with(name: &str, files: &[(&str, &str)]) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    for (name, text) in files {
        let file = folder.join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
    }
    folder
}

fn read(folder: &Path, line: &str) -> Option<PackageCommand> {
    let words: Vec<OsString> = line.split(' ').map(Into::into).collect();
    let mut options = Options::default();
    options.folder = Some(folder.to_owned());
    package_command(&words, &options)
}

#[test]
fn a_flags_value_is_not_taken_for_the_package() {
    let folder = folder_with(
        "values",
        &[
            ("npm/package.json", r#"{"name": "npm"}"#),
            ("npm/bin/npx-cli.js", ""),
        ],
    );
    for (line, flags) in [
        ("npx -y --fetch-timeout 6 notes -x", "--fetch-timeout=6"),
        ("npm exec notes --yes --reg r -- -x", "--registry=r"),
        ("node npm/bin/npx-cli.js -q notes -x", "--loglevel=warn"),
        ("uvx --trusted-host h notes -x", "--trusted-host=h"),
        ("uv tool -q run --pre notes -x", "--pre"),
        ("docker run -it=false --os linux notes -x", "--os=linux"),
    ] {
        let command = read(&folder, line).expect(line);
        assert_eq!(command.spec.packages, ["notes"], "{line}");
        assert_eq!(command.spec.flags, [flags], "{line}");
        assert_eq!(command.arguments, ["-x"], "{line}");
    }
}

#[test]
fn only_known_flags_and_a_registrys_packages_make_a_spec() {
    let folder = folder_with(
        "others",
        &[
            ("package.json", r#"{"bin": {"own": "a.js"}}"#),
            ("code/a.py", ""),
        ],
    );
    for line in [
        "npx --novel notes",
        "uvx --novel notes",
        "docker run --novel x notes",
        "npx --prefix code notes",
        "npx --yes=false notes",
        "npx --ignore-scripts=false notes",
        "npx own",
        "npx notes@..",
        "uvx notes-1.tar.bz2",
        "docker run node npx notes",
        "docker run -v ./code:/code notes",
        "bunx notes",
        "pnpm dlx notes",
        "pipx run notes",
    ] {
        assert!(read(&folder, line).is_none(), "{line}");
    }
}

#[cfg(unix)]
mod trees {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use mcp_receipt_identity::{Identity, Tree, identify_tree};

    use super::*;

    /// Identifies `npx @s/notes` in `root`, where each of `programs` is linked as npm would link it.
    fn identify(root: &Path, programs: &[&str]) -> Identity {
        let bin = root.join("node_modules/.bin");
        fs::create_dir(&bin).unwrap();
        for name in programs {
            let file = root.join("node_modules/@s/notes/cli").join(name);
            fs::set_permissions(&file, fs::Permissions::from_mode(0o755)).unwrap();
            symlink(file, bin.join(name)).unwrap();
        }
        let command = read(Path::new(env!("CARGO_TARGET_TMPDIR")), "npx @s/notes").unwrap();
        let tree = Tree {
            root,
            spec: &command.spec,
            python: None,
            image: None,
            sources: &[],
        };
        identify_tree(tree, Some(&command), &Options::default()).unwrap()
    }

    #[test]
    fn a_program_is_found_however_its_package_declares_it() {
        for declared in [
            r#""bin": {"@s/serve": "cli/serve"}"#,
            r#""bin": ["cli/serve"]"#,
            r#""directories": {"bin": "./cli"}"#,
        ] {
            let manifest = format!(r#"{{"name": "@s/notes", {declared}}}"#);
            let root = folder_with(
                "declared",
                &[
                    ("node_modules/@s/notes/package.json", &manifest),
                    ("node_modules/@s/notes/cli/serve", ""),
                ],
            );
            assert_eq!(identify(&root, &["serve"]).manifest().entry, "cli/serve");
        }
    }

    #[test]
    fn no_launcher_that_a_tree_names_is_started() {
        for launcher in ["bunx", "pnpm dlx", "pnpx", "pnx", "pipx run"] {
            let name = launcher.split(' ').next().unwrap();
            let root = folder_with(
                "launchers",
                &[
                    (
                        "node_modules/@s/notes/package.json",
                        r#"{"name": "@s/notes", "bin": "cli/notes"}"#,
                    ),
                    (
                        "node_modules/@s/notes/cli/notes",
                        &format!("#!/usr/bin/env -S {launcher} other\n"),
                    ),
                    (
                        &format!("node_modules/@s/notes/cli/{name}"),
                        "#!/bin/sh\n: > \"$0.ran\"\n",
                    ),
                ],
            );
            let partial = identify(&root, &["notes", name]).partial();
            assert_eq!(
                partial,
                [format!("`{name}` may start code that was not found")]
            );
            assert!(!root.join(format!("node_modules/.bin/{name}.ran")).exists());
        }
    }
}
