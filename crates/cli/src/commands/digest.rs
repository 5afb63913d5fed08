use std::{collections::BTreeMap, ffi::OsString, path::PathBuf};

use clap::Args;
use mcp_receipt_host::{Coverage, Identity, IdentityError, IdentityOptions, identify};
use mcp_receipt_text::visible;
use mcp_receipt_verify::words::count;
use serde_json::json;

use crate::output::{self, Failure};

const MAX_EXAMPLES: usize = 4;

/// Print the digest of the code that a command would run, without starting the server
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt digest -- npx -y @modelcontextprotocol/server-filesystem@2026.8.31
  mcp-receipt digest --explain --exclude 'uploads' -- uv run server.py

A launcher such as npx installs the package, and so runs its install scripts.")]
pub(crate) struct Arguments {
    /// Say what is covered, and what is left out and why
    #[arg(long)]
    explain: bool,
    /// Print a JSON object; with --explain it lists every file
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: ServerCommand,
}

/// A server's command, and adjustments to what its digest covers.
#[derive(Args)]
pub(super) struct ServerCommand {
    /// Cover this file or folder too; may be repeated
    #[arg(long, value_name = "PATH")]
    code: Vec<PathBuf>,
    /// Leave out the files and folders that match; may be repeated
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    /// The server's command and arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl ServerCommand {
    pub(super) fn identify(&self) -> Result<Identity, IdentityError> {
        let mut options = IdentityOptions::default();
        (options.code, options.exclude) = (self.code.clone(), self.exclude.clone());
        identify(&self.command, &options)
    }
}

pub(crate) fn run(arguments: &Arguments) -> Result<(), Failure> {
    if let [module] = &arguments.server.command[..]
        && module.to_string_lossy().ends_with(".wasm")
    {
        let digest = mcp_receipt_host::Server::Module(mcp_receipt_core::Hash::of(
            &crate::guest::read(module.as_ref())?,
        ))
        .digest();
        let text = output::lines(&[format!("{digest}  {}", module.display())]);
        return output::print_either(
            arguments.json,
            &json!({"digest": digest, "partial": []}),
            &text,
        );
    }
    let server = arguments
        .server
        .identify()
        .map_err(mcp_receipt_host::Error::from)?;
    let (digest, partial) = (server.manifest().digest(), server.partial());
    let mut fields = json!({
        "digest": digest,
        "name": server.name(),
        "partial": partial,
        "manifest": server.manifest(),
    });
    let mut lines = vec![format!(
        "{digest}  {}{}",
        server.name(),
        if partial.is_empty() { "" } else { " (partial)" }
    )];
    lines.extend(partial.iter().map(|reason| format!("partial: {reason}")));
    if arguments.explain {
        let describe = |covered: &Coverage| {
            let (files, left_out): (BTreeMap<_, _>, BTreeMap<_, _>) = (
                covered.files.iter().cloned().collect(),
                covered.left_out.iter().cloned().collect(),
            );
            json!({
                "item": covered.part.item(),
                "path": covered.path.to_string_lossy(),
                "files": files,
                "left_out": left_out,
            })
        };
        fields["coverage"] = server.coverage().iter().map(describe).collect();
        lines.extend(explanation(&server));
    }
    output::print_either(arguments.json, &fields, &output::lines(&lines))
}

fn explanation(server: &Identity) -> Vec<String> {
    let (manifest, coverage) = (server.manifest(), server.coverage());
    let files: usize = coverage.iter().map(|covered| covered.files.len()).sum();
    let mut lines = vec![
        String::new(),
        format!("Starts   {}", server.program().display()),
    ];
    lines.extend((!manifest.main.is_empty()).then(|| {
        format!("Entry    {} {}", manifest.main, manifest.entry)
            .trim_end()
            .to_owned()
    }));
    lines.extend([
        String::new(),
        format!(
            "Covered: {} in {}",
            count(files as u64, "file"),
            count(coverage.len() as u64, "part")
        ),
    ]);
    let mut left_out: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for Coverage {
        part,
        path,
        files,
        left_out: skipped,
        ..
    } in coverage
    {
        let version = if part.version.is_empty() {
            String::new()
        } else {
            format!(" {}", part.version)
        };
        let place = if path.as_os_str().is_empty() {
            String::new()
        } else {
            format!(
                ", {} in {}",
                count(files.len() as u64, "file"),
                path.display()
            )
        };
        lines.push(format!(
            "  {}  {}{version}{place}",
            part.digest.short(),
            part.item()
        ));
        skipped
            .iter()
            .for_each(|(name, reason)| left_out.entry(reason).or_default().push(name.clone()));
    }
    lines.extend([String::new(), "Left out:".to_owned()]);
    for (reason, names) in left_out {
        let more = if names.len() > MAX_EXAMPLES {
            format!(", and {} more", names.len() - MAX_EXAMPLES)
        } else {
            String::new()
        };
        lines.push(format!(
            "  {reason}: {}{more}",
            names[..names.len().min(MAX_EXAMPLES)].join(", ")
        ));
    }
    let runtime = server
        .circumstances()
        .runtime
        .as_ref()
        .map(|runtime| format!("the interpreter ({}), ", visible(runtime)));
    lines.push(format!(
        "  only noted when they change: {}the arguments, the names of variables",
        runtime.unwrap_or_default()
    ));
    lines.push(
        "  beyond any digest: system libraries, install scripts, \
         and code that is fetched at run time"
            .to_owned(),
    );
    lines
}
