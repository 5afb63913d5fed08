//! The `mcp-receipt` command: arguments, output and reports.

// The flags of commands whose feature is off stay in the help, so that they can say what is missing.
#![cfg_attr(not(all(feature = "net", feature = "wasm")), allow(dead_code))]

mod commands;
mod configs;
mod database;
mod doctor;
mod guest;
mod held;
mod help;
mod inventory;
mod net;
mod output;
mod render;
mod running;
mod s3;
mod trial;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use clap_complete::Shell;
use commands::{
    approve, archive, audit, bundle, checkpoint, digest, drift, erase, export, grant, install, key,
    lock, login, prove, push, recover, reject, replay, report, review, rollback, serve, show,
    status, taint, update, verify, witness, wrap,
};
use output::Failure;

/// Signed receipts for every MCP call, tied to the code that served it
#[derive(Parser)]
#[command(
    name = "mcp-receipt",
    version,
    after_help = "\
Examples:
  mcp-receipt install --on-drift hold
  mcp-receipt update
  mcp-receipt review files
  mcp-receipt approve files --reason 'read the diff'
  mcp-receipt verify

`mcp-receipt COMMAND --help` has each command's flags and examples.
The key and the default log are in $MCP_RECEIPT_HOME, or else in the platform's data folder."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Install(install::Install),
    Uninstall(install::Uninstall),
    Status(status::Arguments),
    Doctor(commands::doctor::Arguments),
    Wrap(Box<wrap::Arguments>),
    Serve(Box<serve::Arguments>),
    Audit(Box<audit::Arguments>),
    Login(login::Arguments),
    Verify(verify::Arguments),
    Show(show::Arguments),
    Drift(drift::Arguments),
    Inventory(commands::inventory::Arguments),
    Update(update::Arguments),
    Review(review::Arguments),
    Approve(approve::Arguments),
    Reject(reject::Arguments),
    Rollback(rollback::Arguments),
    Lock(lock::Arguments),
    Grant(Box<grant::Arguments>),
    Taint(taint::Arguments),
    Report(report::Arguments),
    Bundle(bundle::Arguments),
    Prove(prove::Arguments),
    Replay(replay::Arguments),
    Export(export::Arguments),
    Push(push::Arguments),
    Erase(erase::Arguments),
    Witness(witness::Arguments),
    Digest(digest::Arguments),
    Checkpoint(checkpoint::Arguments),
    Archive(archive::Arguments),
    Recover(recover::Arguments),
    Key(key::Arguments),
    /// Print a completion script for a shell
    #[command(after_help = "\
Examples:
  mcp-receipt completions bash > ~/.local/share/bash-completion/completions/mcp-receipt
  mcp-receipt completions fish > ~/.config/fish/completions/mcp-receipt.fish")]
    Completions {
        /// The shell to complete for
        shell: Shell,
    },
}

fn main() -> ExitCode {
    run().unwrap_or_else(|failure| failure.report()).into()
}

fn run() -> Result<u8, Failure> {
    mcp_receipt_proxy::init()?;
    let matches = help::grouped(Arguments::command()).get_matches();
    let arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    match arguments.command {
        Command::Wrap(arguments) => Ok(wrap::run(&arguments)),
        Command::Serve(arguments) => Ok(serve::run(&arguments)),
        Command::Audit(arguments) => audit::run(&arguments),
        Command::Install(arguments) => install::install(&arguments),
        Command::Uninstall(arguments) => install::uninstall(&arguments),
        Command::Status(arguments) => status::run(&arguments),
        Command::Doctor(arguments) => commands::doctor::run(&arguments),
        Command::Login(arguments) => login::run(&arguments).map(|()| 0),
        Command::Verify(arguments) => verify::run(&arguments),
        Command::Show(arguments) => show::run(&arguments),
        Command::Report(arguments) => report::run(&arguments),
        Command::Bundle(arguments) => bundle::run(&arguments).map(|()| 0),
        Command::Prove(arguments) => prove::run(&arguments).map(|()| 0),
        Command::Replay(arguments) => replay::run(&arguments),
        Command::Export(arguments) => export::run(&arguments),
        Command::Push(arguments) => push::run(&arguments),
        Command::Erase(arguments) => erase::run(&arguments),
        Command::Witness(arguments) => witness::run(&arguments),
        Command::Drift(arguments) => drift::run(&arguments),
        Command::Inventory(arguments) => commands::inventory::run(&arguments),
        Command::Grant(arguments) => grant::run(&arguments),
        Command::Taint(arguments) => taint::run(&arguments),
        Command::Digest(arguments) => digest::run(&arguments).map(|()| 0),
        Command::Approve(arguments) => approve::run(&arguments).map(|()| 0),
        Command::Update(arguments) => update::run(&arguments),
        Command::Review(arguments) => review::run(&arguments).map(|()| 0),
        Command::Reject(arguments) => reject::run(&arguments).map(|()| 0),
        Command::Rollback(arguments) => rollback::run(&arguments).map(|()| 0),
        Command::Lock(arguments) => lock::run(&arguments),
        Command::Checkpoint(arguments) => checkpoint::run(&arguments).map(|()| 0),
        Command::Archive(arguments) => archive::run(&arguments).map(|()| 0),
        Command::Recover(arguments) => recover::run(&arguments).map(|()| 0),
        Command::Key(arguments) => key::run(&arguments).map(|()| 0),
        Command::Completions { shell } => print_completions(shell).map(|()| 0),
    }
}

fn print_completions(shell: Shell) -> Result<(), Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "mcp-receipt", &mut script);
    output::print(&String::from_utf8_lossy(&script))
}
