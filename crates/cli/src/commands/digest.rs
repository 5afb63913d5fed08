use std::{
    collections::BTreeMap,
    ffi::OsString,
    path::{Path, PathBuf},
};

use clap::Args;
use mcp_receipt_core::Hash;
use mcp_receipt_host::{Coverage, Identity, IdentityOptions, Server};
use mcp_receipt_text::visible;
use mcp_receipt_verify::words::count;
use serde_json::{Value, json};

use crate::{
    guest,
    output::{self, Failure},
    running::{local::LocalServer, unapproved},
};

const MAX_EXAMPLES: usize = 4;

/// Print the digest of the code that a command would run, without starting it
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt digest -- npx -y @modelcontextprotocol/server-filesystem@2026.8.31
  mcp-receipt digest --explain --exclude 'uploads' -- uv run server.py

For a server that the log has not seen, npx or uvx installs the package, and so runs its install scripts.
Of one that it has, nothing of an unapproved release runs.")]
pub(crate) struct Arguments {
    /// Say what is covered, and what is left out and why
    #[arg(long)]
    explain: bool,
    /// The log that knows the server [default: log.cbor in the home folder]
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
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
    pub(super) fn local_server(&self) -> LocalServer {
        let mut coverage = IdentityOptions::default();
        coverage.code = self.code.clone();
        coverage.exclude = self.exclude.clone();
        LocalServer {
            command: self.command.clone(),
            coverage,
        }
    }
}

pub(crate) fn run(arguments: &Arguments) -> Result<(), Failure> {
    if let [module] = &arguments.server.command[..]
        && module.to_string_lossy().ends_with(".wasm")
    {
        return print_module_digest(module.as_ref(), arguments.json);
    }
    let server = unapproved::identify(&arguments.server.local_server(), arguments.log.as_deref())?;
    let digest = server.manifest().digest();
    let partial = server.partial();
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
        fields["coverage"] = server.coverage().iter().map(coverage_json).collect();
        lines.extend(explanation(&server));
    }
    output::print_either(arguments.json, &fields, &output::lines(&lines))
}

fn print_module_digest(module: &Path, as_json: bool) -> Result<(), Failure> {
    let digest = Server::Module(Hash::of(&guest::read(module)?)).digest();
    let text = output::lines(&[format!("{digest}  {}", module.display())]);
    output::print_either(as_json, &json!({"digest": digest, "partial": []}), &text)
}

fn coverage_json(covered: &Coverage) -> Value {
    let files: BTreeMap<_, _> = covered.files.iter().cloned().collect();
    let left_out: BTreeMap<_, _> = covered.left_out.iter().cloned().collect();
    json!({
        "item": covered.part.item(),
        "path": covered.path.to_string_lossy(),
        "files": files,
        "left_out": left_out,
    })
}

fn explanation(server: &Identity) -> Vec<String> {
    let manifest = server.manifest();
    let coverage = server.coverage();
    let mut lines = vec![
        String::new(),
        format!("Starts   {}", server.program().display()),
    ];
    if !manifest.main.is_empty() {
        let entry = format!("Entry    {} {}", manifest.main, manifest.entry);
        lines.push(entry.trim_end().to_owned());
    }

    let files: usize = coverage.iter().map(|covered| covered.files.len()).sum();
    lines.push(String::new());
    lines.push(format!(
        "Covered: {} in {}",
        count(files as u64, "file"),
        count(coverage.len() as u64, "part")
    ));
    lines.extend(coverage.iter().map(covered_line));

    lines.push(String::new());
    lines.push("Left out:".to_owned());
    lines.extend(left_out_files(coverage));
    lines.extend(never_covered(server));
    lines
}

fn covered_line(covered: &Coverage) -> String {
    let part = &covered.part;
    let mut line = format!("  {}  {}", part.digest.short(), part.item());
    if !part.version.is_empty() {
        line += &format!(" {}", part.version);
    }
    if !covered.path.as_os_str().is_empty() {
        let files = count(covered.files.len() as u64, "file");
        line += &format!(", {files} in {}", covered.path.display());
    }
    line
}

/// A line for each reason, with a few examples.
fn left_out_files(coverage: &[Coverage]) -> Vec<String> {
    let mut names_by_reason: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for (name, reason) in coverage.iter().flat_map(|covered| &covered.left_out) {
        names_by_reason.entry(reason).or_default().push(name);
    }
    let mut lines = Vec::new();
    for (reason, names) in names_by_reason {
        let (examples, others) = names.split_at(names.len().min(MAX_EXAMPLES));
        let mut line = format!("  {reason}: {}", examples.join(", "));
        if !others.is_empty() {
            line += &format!(", and {} more", others.len());
        }
        lines.push(line);
    }
    lines
}

fn never_covered(server: &Identity) -> [String; 2] {
    let runtime = server
        .circumstances()
        .runtime
        .as_ref()
        .map(|runtime| format!("the interpreter ({}), ", visible(runtime)));
    [
        format!(
            "  only noted when they change: {}the arguments, the names of variables",
            runtime.unwrap_or_default()
        ),
        "  beyond any digest: system libraries, install scripts, \
         and code that is fetched at run time"
            .to_owned(),
    ]
}
