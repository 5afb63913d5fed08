//! What an approver signs. "Signed approvals" in `spec/entries.md` is the normative text.

use std::{
    collections::BTreeSet,
    fmt::{self, Debug},
    panic::RefUnwindSafe,
    str::FromStr,
};

use crate::{Hash, body::Variance};

const HEADER: &str = "mcp-receipt approval 1";

/// The people whose signed approvals count, to the exclusion of all others.
pub trait Approvers: Debug + Send + Sync + RefUnwindSafe {
    /// Who made `signature` over `statement`, if that is one of them. `time` is the statement's own.
    fn signer(&self, statement: &str, signature: &str, time: u64) -> Option<String>;
}

/// The text of a signed approval. It names no log and no server's name, so it holds anywhere.
///
/// ```
/// use mcp_receipt_core::{Hash, Statement};
///
/// let mut statement = Statement::default();
/// statement.servers.insert(Hash::of(b"code"));
/// statement.reason = Some("read the diff".to_owned());
/// assert_eq!(statement.to_string().parse::<Statement>()?.reason, statement.reason);
/// # Ok::<(), mcp_receipt_core::NoStatement>(())
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Statement {
    /// The server digests of one release, such as before and after its install scripts.
    pub servers: BTreeSet<Hash>,
    /// When it was signed, in seconds since 1970, by the signer's own account.
    pub time: u64,
    /// Why.
    pub reason: Option<String>,
    /// Items, each with the [meaning](crate::body::Definition::meaning_of_json) of a definition.
    pub items: BTreeSet<(String, Hash)>,
    /// The items that may vary. Only `item`, `pointers` and `templates` are stated.
    pub variances: Vec<Variance>,
}

/// A text is no [`Statement`], or one with a line that this release doesn't know.
#[derive(Debug, thiserror::Error)]
#[error("it is no statement of an approval that this release knows")]
#[non_exhaustive]
pub struct NoStatement;

impl fmt::Display for Statement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{HEADER}")?;
        for digest in &self.servers {
            writeln!(f, "server {digest}")?;
        }
        writeln!(f, "time {}", self.time)?;
        let reason = self.reason.as_deref().unwrap_or_default();
        let words = Vec::from_iter(reason.split_whitespace().map(escape));
        if !words.is_empty() {
            writeln!(f, "reason {}", words.join(" "))?;
        }
        for (item, meaning) in &self.items {
            writeln!(f, "definition {} {meaning}", escape(item))?;
        }
        for variance in &self.variances {
            write!(f, "varies {}", escape(&variance.item))?;
            for pointer in &variance.pointers {
                write!(f, " #{}", escape(pointer))?;
            }
            for template in &variance.templates {
                write!(f, " {template}")?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

impl FromStr for Statement {
    type Err = NoStatement;

    fn from_str(text: &str) -> Result<Self, NoStatement> {
        let mut statement = Self::default();
        for line in text.lines().skip(1) {
            statement.take_line(line).ok_or(NoStatement)?;
        }
        // One statement has one text, so no two readers can take it differently.
        if statement.servers.is_empty() || statement.to_string() != text {
            return Err(NoStatement);
        }
        Ok(statement)
    }
}

impl Statement {
    fn take_line(&mut self, line: &str) -> Option<()> {
        match line.split_once(' ')? {
            ("server", digest) => _ = self.servers.insert(digest.parse().ok()?),
            ("time", seconds) => self.time = seconds.parse().ok()?,
            ("reason", words) => self.reason = Some(unescape(words)?),
            ("definition", rest) => {
                let (item, meaning) = rest.split_once(' ')?;
                self.items.insert((unescape(item)?, meaning.parse().ok()?));
            }
            ("varies", rest) => self.variances.push(variance(rest)?),
            _ => return None,
        }
        Some(())
    }
}

fn variance(text: &str) -> Option<Variance> {
    let mut words = text.split(' ');
    let mut variance = Variance {
        item: unescape(words.next()?)?,
        ..Variance::default()
    };
    for word in words {
        match word.strip_prefix('#') {
            Some(pointer) => variance.pointers.push(unescape(pointer)?),
            None => variance.templates.push(word.parse().ok()?),
        }
    }
    Some(variance)
}

/// A server chooses its items' names, and must not add a word or a line by them.
fn escape(word: &str) -> String {
    let mut escaped = String::new();
    for byte in word.bytes() {
        if byte.is_ascii_graphic() && byte != b'%' {
            escaped.push(byte.into());
        } else {
            escaped += &format!("%{byte:02X}");
        }
    }
    escaped
}

fn unescape(text: &str) -> Option<String> {
    let mut pieces = text.split('%');
    let mut bytes = Vec::from(pieces.next()?);
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(2)?;
        bytes.extend(hex::decode(digits).ok()?);
        bytes.extend(rest.bytes());
    }
    String::from_utf8(bytes).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hostile() -> Statement {
        let name = format!("tool:a b\nserver {}\n\u{202e}%41", Hash::of(b"other"));
        Statement {
            servers: [Hash::of(b"code")].into(),
            time: 7,
            reason: Some("gepr\u{fc}ft, 100%".to_owned()),
            items: [(name.clone(), Hash::of(b"meaning"))].into(),
            variances: vec![Variance {
                item: name,
                pointers: vec![String::new(), "/a b".to_owned()],
                templates: vec![Hash::of(b"template")],
                ..Variance::default()
            }],
        }
    }

    #[test]
    fn no_name_adds_a_line() {
        let text = hostile().to_string();
        assert_eq!((text.lines().count(), text.is_ascii()), (6, true));
        let parsed: Statement = text.parse().unwrap();
        assert_eq!(format!("{parsed:?}"), format!("{:?}", hostile()));
    }

    #[test]
    fn only_the_exact_text_is_a_statement() {
        let text = hostile().to_string();
        for other in [
            text.replace("approval 1", "approval 2"),
            text.replace("time 7\n", "time 7\ntime 8\n"),
            text.replace('\n', "\r\n"),
            text.clone() + "only-on linux\n",
            Statement::default().to_string(),
        ] {
            assert!(other.parse::<Statement>().is_err(), "{other}");
        }
    }
}
