//! The flags that stand for a grant's terms, in both directions.

use std::{
    env,
    path::{self, Path, PathBuf},
};

use clap::Args;
use mcp_receipt_core::Hash;
use mcp_receipt_host::grant::{Bound, Kind, Term, Test};
use mcp_receipt_verify::time;

use crate::output::{Failure, warn};

const MARKS: &str = "Marks (they grant nothing, and no narrowing removes one)";
const SANDBOX: &str =
    "For a sandbox (a grant that has these works only with `wrap --confine` or `serve`)";

#[derive(Args)]
#[command(next_help_heading = "What is granted (each flag may be repeated)")]
pub(super) struct Flags {
    /// Tools with this name; `*`, `?`, `[a-z]` and `{a,b}` work as in a shell
    #[arg(long, value_name = "GLOB")]
    tool: Vec<String>,
    /// Prompts with this name
    #[arg(long, value_name = "GLOB")]
    prompt: Vec<String>,
    /// Resources with this URI
    #[arg(long, value_name = "GLOB")]
    resource: Vec<String>,
    /// The server may have the host's model answer
    #[arg(long)]
    sampling: bool,
    /// The server may ask the user
    #[arg(long)]
    elicitation: bool,
    /// This method, which is no part of MCP
    #[arg(long, value_name = "NAME")]
    method: Vec<String>,

    /// The argument must be this value, or that of another such flag
    #[arg(long, value_name = "[TOOL:]ARG=VALUE", help_heading = "Bounds")]
    arg: Vec<String>,
    /// The argument must be an absolute path under this folder
    #[arg(long, value_name = "[TOOL:]ARG=DIR", help_heading = "Bounds")]
    arg_under: Vec<String>,
    /// The argument must be a URL on this host, such as example.com or *.example.com
    #[arg(long, value_name = "[TOOL:]ARG=HOST", help_heading = "Bounds")]
    arg_host: Vec<String>,
    /// Only the server with this name
    #[arg(long, value_name = "NAME", help_heading = "Bounds")]
    server: Vec<String>,
    /// Only the code with this digest, as `mcp-receipt digest` prints it
    #[arg(long, value_name = "HEX", help_heading = "Bounds")]
    digest: Vec<Hash>,
    /// End after this span (30m, 12h, 90d), or at this date or time
    #[arg(long, value_name = "SPAN", value_parser = time::parse_deadline, help_heading = "Bounds")]
    expires: Option<u64>,
    /// At most this many tool calls
    #[arg(long, value_name = "COUNT", help_heading = "Bounds")]
    calls: Option<u64>,

    /// The results of these tools are untrusted content, such as web pages or mail
    #[arg(long, value_name = "GLOB", value_parser = parse_mark, help_heading = MARKS)]
    taints: Vec<String>,
    /// Refuse these tools after untrusted content from any server of the log, until `taint clear`
    #[arg(long, value_name = "GLOB", value_parser = parse_mark, help_heading = MARKS)]
    clean_only: Vec<String>,

    /// A folder that the server may read
    #[arg(long, value_name = "DIR", help_heading = SANDBOX)]
    read: Vec<PathBuf>,
    /// A folder that it may read and change
    #[arg(long, value_name = "DIR", help_heading = SANDBOX)]
    write: Vec<PathBuf>,
    /// A host that it may contact; `*` is any on the internet, and none on a private network
    #[arg(long, help_heading = SANDBOX)]
    host: Vec<String>,
    /// A program that it may start, by its name on PATH or its path
    #[arg(long, value_name = "PROGRAM", help_heading = SANDBOX)]
    run: Vec<String>,
    /// An environment variable that it gets
    #[arg(long, value_name = "NAME", help_heading = SANDBOX)]
    env: Vec<String>,
}

impl Flags {
    pub(super) fn terms(&self, without: &[Kind]) -> Result<Vec<Term>, Failure> {
        let mut terms: Vec<Term> = without.iter().copied().map(Term::Without).collect();
        for (values, term) in [
            (&self.tool, Term::Tool as fn(String) -> Term),
            (&self.prompt, Term::Prompt),
            (&self.resource, Term::Resource),
            (&self.method, Term::Method),
            (&self.server, Term::Server),
            (&self.host, Term::Host),
            (&self.env, Term::Variable),
            (&self.taints, Term::Taints),
            (&self.clean_only, Term::CleanOnly),
        ] {
            terms.extend(values.iter().cloned().map(term));
        }
        terms.extend(self.terms_with_paths()?);
        for (bounds, test) in [
            (&self.arg, Test::Is),
            (&self.arg_under, Test::Under),
            (&self.arg_host, Test::Host),
        ] {
            for text in bounds {
                terms.extend(bounds_in(text, test)?.into_iter().map(Term::Argument));
            }
        }
        if self.sampling {
            terms.push(Term::Sampling);
        }
        if self.elicitation {
            terms.push(Term::Elicitation);
        }
        terms.extend(self.digest.iter().copied().map(Term::Digest));
        if let Some(end) = self.expires {
            terms.push(Term::Expires(end));
        }
        if let Some(limit) = self.calls {
            terms.push(Term::Calls(limit));
        }
        terms.sort();
        terms.dedup();
        Ok(terms)
    }

    /// The folders and programs, with their paths made absolute.
    fn terms_with_paths(&self) -> Result<Vec<Term>, Failure> {
        let mut terms = Vec::new();
        for folder in &self.read {
            terms.push(Term::Read(absolute(folder)?));
        }
        for folder in &self.write {
            terms.push(Term::Write(absolute(folder)?));
        }
        for program in &self.run {
            terms.push(Term::Program(if program.contains('/') {
                absolute(program.as_ref())?
            } else {
                program.clone()
            }));
        }
        Ok(terms)
    }
}

/// The words that ask for a term which `suggest` can find.
pub(super) fn words(term: &Term) -> Vec<String> {
    let (flag, value) = match term {
        Term::Sampling => return vec!["--sampling".to_owned()],
        Term::Elicitation => return vec!["--elicitation".to_owned()],
        Term::Server(name) => ("--server", name),
        Term::Tool(glob) => ("--tool", glob),
        Term::Prompt(glob) => ("--prompt", glob),
        Term::Resource(glob) => ("--resource", glob),
        Term::Method(name) => ("--method", name),
        Term::Read(folder) => ("--read", folder),
        Term::Write(folder) => ("--write", folder),
        Term::Host(host) => ("--host", host),
        Term::Program(name) => ("--run", name),
        Term::Variable(name) => ("--env", name),
        Term::Taints(glob) => ("--taints", glob),
        Term::CleanOnly(glob) => ("--clean-only", glob),
        _ => return Vec::new(),
    };
    if value.starts_with('-') {
        vec![format!("{flag}={value}")]
    } else {
        vec![flag.to_owned(), value.clone()]
    }
}

/// A mark that matches nothing protects nothing, and no refused call would show that.
fn parse_mark(glob: &str) -> Result<String, &'static str> {
    if glob.is_empty() {
        return Err("name a tool");
    }
    if glob.contains(',') && !glob.contains(['{', '[']) {
        return Err("repeat the flag for several tools, or write '{a,b}'");
    }
    Ok(glob.to_owned())
}

fn bounds_in(text: &str, test: Test) -> Result<Vec<Bound>, Failure> {
    let (target, value) = text.split_once('=').ok_or_else(|| {
        Failure::Usage(format!(
            "`{text}` is no bound; write ARG=VALUE, or TOOL:ARG=VALUE"
        ))
    })?;
    let (tool, names) = target.rsplit_once(':').unwrap_or(("*", target));
    let bound = |value: &str| Bound::new(tool, names, test, value);
    if test != Test::Under {
        return Ok(vec![bound(value)?]);
    }
    // The server may run on another system, as `/data` in a container on Windows does.
    let is_foreign = bound(value).is_ok() && !Path::new(value).is_absolute();
    let folder = if is_foreign {
        warn(&format!(
            "`{value}` is no full path on this system, so the bound fits only a server on another, as in a container"
        ));
        value.to_owned()
    } else {
        absolute(Path::new(value))?
    };
    let bounds = spellings(folder).into_iter().map(|folder| bound(&folder));
    Ok(bounds.collect::<Result<_, _>>()?)
}

/// Hosts write a drive's letter in either case, and a bound compares exactly.
fn spellings(folder: String) -> Vec<String> {
    match folder.split_at_checked(1) {
        Some((drive, rest)) if rest.starts_with(':') => {
            vec![drive.to_uppercase() + rest, drive.to_lowercase() + rest]
        }
        _ => vec![folder],
    }
}

/// Links stay as they are, since calls spell the folder as the user does.
fn absolute(folder: &Path) -> Result<String, Failure> {
    let unusable = |why: &str| {
        Failure::Usage(format!(
            "can't use the folder `{}`: {why}",
            folder.display()
        ))
    };
    if folder.to_string_lossy().starts_with('~') && !folder.starts_with("~") {
        return Err(unusable("spell out another user's home folder"));
    }
    // A shell expands no `~` after `ARG=`, or not every shell does.
    let home = folder
        .strip_prefix("~")
        .ok()
        .zip(env::home_dir())
        .map(|(rest, home)| home.join(rest));
    let absolute = path::absolute(home.as_deref().unwrap_or(folder))
        .map_err(|error| unusable(&error.to_string()))?;
    let tidy: PathBuf = absolute.components().collect();
    tidy.into_os_string()
        .into_string()
        .map_err(|_| unusable("its name is not Unicode"))
}
