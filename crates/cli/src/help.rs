//! The first page of `--help`, with the commands grouped by job.

use clap::{Command, builder::StyledStr};

const GROUPS: [(&str, &str); 7] = [
    ("Set up", "install doctor status login uninstall"),
    ("Run a server", "wrap serve"),
    (
        "Decide on a change",
        "update review drift approve reject rollback lock",
    ),
    ("Bound what a server may do", "audit grant taint"),
    (
        "Check and read a log",
        "verify show inventory replay digest",
    ),
    (
        "Hand over evidence",
        "bundle prove report export checkpoint push witness",
    ),
    ("Look after keys and logs", "key archive recover erase"),
];
const OTHERS: &str = "Other";

/// clap lists all commands under one heading, so we write that list ourselves.
pub(crate) fn grouped(program: Command) -> Command {
    let heading = program.get_styles().get_header();
    let literal = program.get_styles().get_literal();
    let mut list = String::new();
    for (title, commands) in groups(&program) {
        list += &format!("{heading}{title}:{heading:#}\n");
        for command in commands {
            let name = command.get_name();
            let about = command.get_about().map(StyledStr::to_string);
            list += &format!(
                "  {literal}{name:13}{literal:#}{}\n",
                about.unwrap_or_default()
            );
        }
        list.push('\n');
    }
    let start = "{about}\n\n{usage-heading} {usage}";
    let end = format!("{heading}Options:{heading:#}\n{{options}}{{after-help}}");
    program.help_template(format!("{start}\n\n{list}{end}"))
}

fn groups(program: &Command) -> Vec<(&'static str, Vec<&Command>)> {
    let mut left = Vec::from_iter(program.get_subcommands());
    let mut groups = Vec::new();
    for (title, names) in GROUPS {
        let take = |name| {
            let place = left.iter().position(|command| command.get_name() == name)?;
            Some(left.remove(place))
        };
        groups.push((title, names.split(' ').filter_map(take).collect()));
    }
    groups.push((OTHERS, left));
    groups
}
