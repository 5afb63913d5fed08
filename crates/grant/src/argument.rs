//! Bounds on a tool's arguments.

use globset::GlobSet;

use crate::{Error, place};

/// What one argument of some tools may be. Bounds on the same tools and names are alternatives.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Bound {
    /// The glob of the tools that it applies to.
    pub tool: String,
    /// A call must have one of these arguments, and each that it has must fit.
    pub names: Vec<String>,
    /// How an argument is compared with the value.
    pub test: Test,
    /// A text, a folder or a host.
    pub value: String,
}

/// How an argument is compared with a bound's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Test {
    /// It is that text.
    Is,
    /// It is an absolute path in that folder.
    Under,
    /// It is an HTTP or HTTPS URL on that host.
    Host,
}

/// What a call has under one name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Argument {
    /// Nothing, or null.
    Absent,
    /// A string, number or boolean as text, or each item of an array of those.
    Values(Vec<String>),
    /// Anything else, or something that parsers could read differently.
    Unreadable,
}

impl Bound {
    /// `names` are parted by commas.
    pub fn new(tool: &str, names: &str, test: Test, value: &str) -> Result<Self, Error> {
        let mut split: Vec<String> = names.split(',').map(str::to_owned).collect();
        if tool.is_empty()
            || split
                .iter()
                .any(|name| name.is_empty() || name.trim() != name)
        {
            let reason = "a bound names a tool, and arguments parted by commas alone";
            return Err(Error::term(&format!("{tool}:{names}"), reason));
        }
        if tool.contains(',') && !tool.contains('{') {
            return Err(Error::term(
                tool,
                "to bound several tools, write {one,other}",
            ));
        }
        split.sort();
        let value = match test {
            Test::Is => value.to_owned(),
            Test::Under => place::folder(value)?,
            Test::Host => place::host(value)?,
        };
        Ok(Self {
            tool: tool.to_owned(),
            names: split,
            test,
            value,
        })
    }

    fn fits(&self, value: &str) -> bool {
        match self.test {
            Test::Is => value == self.value,
            Test::Under => place::is_under(value, &self.value),
            Test::Host => place::has_host(value, &self.value),
        }
    }
}

impl Test {
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Is => "is",
            Self::Under => "under",
            Self::Host => "host",
        }
    }

    pub(crate) fn from_word(word: &str) -> Result<Self, Error> {
        let test = [Self::Is, Self::Under, Self::Host]
            .into_iter()
            .find(|test| test.word() == word);
        test.ok_or_else(|| Error::Unknown(format!("the argument test `{word}`")))
    }
}

/// The bounds of one block that share their tools and names.
#[derive(Clone, Debug)]
pub(crate) struct Choice {
    pub(crate) tools: GlobSet,
    pub(crate) glob: String,
    pub(crate) names: Vec<String>,
    pub(crate) bounds: Vec<Bound>,
}

impl Choice {
    pub(crate) fn holds(&self, arguments: &dyn Fn(&str) -> Argument) -> bool {
        let fits = |value: &String| self.bounds.iter().any(|bound| bound.fits(value));
        let mut given = self
            .names
            .iter()
            .map(|name| arguments(name))
            .filter(|argument| *argument != Argument::Absent)
            .peekable();
        // Without a value, the server would choose one.
        given.peek().is_some()
            && given.all(|argument| {
                matches!(argument, Argument::Values(values) if !values.is_empty() && values.iter().all(fits))
            })
    }

    /// Such as "`path` must be an absolute path under /data, without `..`".
    pub(crate) fn describe(&self) -> String {
        let describe = |Bound { test, value, .. }: &Bound| match test {
            Test::Is => format!("`{value}`"),
            Test::Under => format!("an absolute path under {value} (without `..`)"),
            Test::Host => format!("a URL on the host {value}"),
        };
        let values: Vec<String> = self.bounds.iter().map(describe).collect();
        format!(
            "`{}` must be {}",
            self.names.join("` or `"),
            values.join(" or ")
        )
    }
}
